/* What is the same at every provider: how the agent is started on its machine, and what is said
 * when that goes wrong. The machine is no container, so the agent lodges there: it makes one for
 * itself, in src/guest/init/unshare.c. */
#pragma once

#include "backends/common/guest_config.h"

#define HOSTED_CAVEAT                                                                         \
    "This back end has met only a mock of the provider, never the real service. With a key, " \
    "docs/hosted.md tells how to run the tests against that."

/* How long before an end that is known ahead a sandbox is stopped, to save its files. */
#define SAVING_MS 600000

/* A provider, as messages name it. */
struct landlord {
    const char *title;
    const char *key_name; /* the variables that hold the key */
};

/* Why a request to a provider has failed. */
enum trouble {
    TROUBLE_PASSING,   /* no reply or a server's error, so it may have been done all the same */
    TROUBLE_THROTTLED, /* or out of quota, if that lasts */
    TROUBLE_GONE,
    TROUBLE_KEY,
    TROUBLE_QUOTA,
    TROUBLE_REFUSED,
    TROUBLE_SET_UP, /* on this machine; what was said has the remedy */
};

/* Whether the agent can run on the providers' machines. */
int lodging_probe(const struct landlord *landlord, struct error *err);

struct terms lodging_terms(const struct launch_spec *spec);

/* For a machine of a fixed size, which is what is then paid for. */
void lodging_fit(struct terms *terms, unsigned cpus, uint64_t memory_mb);

/* The numbers of the ports that the provider is to open; none without --public-urls. */
json_t *lodging_public_ports(const struct backend_options *host);

/* Where the agent is uploaded to. The caller frees it. */
char *lodging_program(const struct terms *terms);

/* The command that starts it, as root. */
json_t *lodging_command(const struct terms *terms);

int lodging_check_greeting(const struct terms *terms, const struct buffer *line, struct error *err);

/* `doing` completes "could not", and `said` is the provider's own words. Both return -1. */
int lodging_fail(const struct landlord *landlord, enum trouble trouble, const char *doing,
                 const char *said, struct error *err);
int lodging_fail_expired(const struct landlord *landlord, struct error *err);

void lodging_tell_of_longest_life(const struct landlord *landlord, struct error *why);
