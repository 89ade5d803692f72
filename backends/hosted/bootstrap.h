/* What is the same at every provider: how the agent is started on its machine, and what is said
 * when that goes wrong. The machine is no container, so the agent lodges there: it makes one for
 * itself, in src/guest/init/unshare.c. */
#pragma once

#include "backends/common/guest_config.h"

#define HOSTED_CAVEAT                                                                         \
    "This back end has met only a mock of the provider, never the real service. With a key, " \
    "docs/hosted.md tells how to run the tests against that."

/* How long before an end that is known ahead a sandbox is stopped, to save its files. */
#define SAVE_MARGIN_MS 600000

/* A provider, as messages name it. */
struct provider_info {
    const char *title;
    const char *key_name; /* the variables that hold the key */
};

/* Why a request to a provider has failed. */
enum api_error {
    API_TRANSIENT, /* no reply or a server's error, so it may have been done all the same */
    API_THROTTLED, /* or out of quota, if that lasts */
    API_GONE,
    API_BAD_KEY,
    API_QUOTA,
    API_REFUSED,
    API_LOCAL_SETUP, /* on this machine; what was said has the remedy */
};

/* Whether the agent can run on the providers' machines. */
int bootstrap_probe(const struct provider_info *info, struct error *err);

struct guest_config bootstrap_config(const struct launch_spec *spec);

/* For a machine of a fixed size, which is what is then paid for. */
void bootstrap_fit_machine(struct guest_config *config, unsigned cpus, uint64_t memory_mb);

/* The numbers of the ports that the provider is to open; none without --public-urls. */
json_t *bootstrap_public_ports(const struct backend_options *host);

/* Where the agent is uploaded to. The caller frees it. */
char *bootstrap_agent_path(const struct guest_config *config);

/* The command that starts it, as root. */
json_t *bootstrap_command(const struct guest_config *config);

int bootstrap_check_boot_report(const struct guest_config *config, const struct buffer *line,
                                struct error *err);

/* `doing` completes "could not", and `said` is the provider's own words. Both return -1. */
int describe_error(const struct provider_info *info, enum api_error error_kind, const char *doing,
                   const char *detail, struct error *err);
int fail_expired(const struct provider_info *info, struct error *err);

void explain_max_lifetime(const struct provider_info *info, struct error *why);
