/* Starting the guest agent on a provider's machine, which works the same for every provider.
 * Providers give us a whole machine, so the guest agent creates its own namespaces; see
 * src/guest/init/unshare.c. */
#pragma once

#include "backends/common/guest_config.h"

#define HOSTED_CAVEAT                                                                         \
    "This back end has met only a mock of the provider, never the real service. With a key, " \
    "docs/hosted.md tells how to run the tests against that."

/* A sandbox is stopped this long before a known deadline, to leave time to save its files. */
#define SAVE_MARGIN_MS 600000

/* How messages refer to a provider. */
struct provider_info {
    const char *title;
    const char *key_name; /* the environment variables that hold the key */
};

/* Why a request to a provider failed. */
enum api_error {
    API_TRANSIENT, /* no reply, or a server error; the request may have taken effect */
    API_THROTTLED, /* reported as out of quota if it persists */
    API_GONE,
    API_BAD_KEY,
    API_QUOTA,
    API_REFUSED,
    API_LOCAL_SETUP, /* a problem on this host; the detail holds the remedy */
};

/* Fails if the guest agent's architecture differs from that of the providers' machines. */
int bootstrap_probe(const struct provider_info *info, struct error *err);

struct guest_config bootstrap_config(const struct launch_spec *spec);

/* Fits the memory limit to a machine of fixed size, and bills for that size. */
void bootstrap_fit_machine(struct guest_config *config, unsigned cpus, uint64_t memory_mb);

/* The port numbers that the provider should open. Empty without --public-urls. */
json_t *bootstrap_public_ports(const struct backend_options *host);

/* The path to upload the guest agent to. The caller frees it. */
char *bootstrap_agent_path(const struct guest_config *config);

/* The command that starts the guest agent. It must run as root. */
json_t *bootstrap_command(const struct guest_config *config);

int bootstrap_check_boot_report(const struct guest_config *config, const struct buffer *line,
                                struct error *err);

/* Words a failure. `doing` completes "could not ...", and `detail` comes from the provider. */
int describe_error(const struct provider_info *info, enum api_error error_kind, const char *doing,
                   const char *detail, struct error *err);
int fail_expired(const struct provider_info *info, struct error *err);

void explain_max_lifetime(const struct provider_info *info, struct error *why);
