/* Starting the guest agent on a provider's machine, which works the same for every provider.
 * Providers give us a whole machine, so the guest agent creates its own namespaces; see
 * src/guest/init/unshare.c. */
#pragma once

#include "backends/common/guest_config.h"

#define HOSTED_CAVEAT                                                             \
    "This backend is tested only against mocks, never against the real service. " \
    "docs/hosted.md explains how to run the tests with a real key."

/* A sandbox is stopped this long before a known deadline, to leave time to save its files. */
#define SAVE_MARGIN_MS 600000

/* Fails if the guest agent's architecture differs from that of the providers' machines. */
int bootstrap_probe(const char *provider_title, struct error *err);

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
