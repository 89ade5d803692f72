/* What the back ends that run an image agree on with the agent, which starts there as root and
 * settles: it makes a sandbox of the container. src/guest/init/container_init.c is the other half.
 */
#pragma once

#include "backends/backend.h"

#define DEFAULT_IMAGE "docker.io/library/python:3.13"

/* The greeting is the agent's first line: JSON, with what it has found or why it failed. */
#define MAX_BOOT_REPORT 4096

/* What the agent needs until it has settled. Code gets none. */
#define INIT_CAPABILITIES \
    "CHOWN", "DAC_OVERRIDE", "FOWNER", "NET_BIND_SERVICE", "SETGID", "SETPCAP", "SETUID"

/* The sandbox's own folders: each one's name in the agent's "files", and its place. */
#define GUEST_VOLUME_COUNT 4
extern const struct guest_volume {
    const char *name, *path;
} guest_volumes[GUEST_VOLUME_COUNT];

struct guest_config {
    const struct launch_spec *spec;
    const char *isolation; /* the least that the agent must find */
    char directory[32];    /* for the agent and "files", where no image has anything */
    unsigned uid, gid;
    uint64_t memory_mb, lease_ms;
    bool has_cpu_quota;
    bool makes_own_namespaces; /* the agent makes the container, and mounts its folders itself */
};

struct guest_config guest_config_new(const struct launch_spec *spec);

/* For where the limit on processes is the user's, which a kernel may count across sandboxes. */
void guest_config_use_unique_uid(struct guest_config *config);

/* The agent's options. */
json_t *guest_config_options(const struct guest_config *config);

/* Appends a tar with the agent, to be unpacked at the root. */
void guest_config_pack_agent(const char *path, struct buffer *tar);

/* For where passing the engine's limit would end the whole sandbox: the agent's watchdog then holds
 * the real one, and these are only behind it. */
uint64_t guest_config_outer_memory(const struct launch_spec *spec);
uint64_t guest_config_outer_pids(const struct launch_spec *spec);

/* Checks the agent's first line, and fills in the report. */
int guest_config_check_boot_report(const struct guest_config *config, const struct buffer *line,
                                   struct error *err);
