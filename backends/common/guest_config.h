/* What the back ends that run an image agree on with the agent, which starts there as root and
 * settles: it makes a sandbox of the container. src/guest/init/container_init.c is the other half.
 */
#pragma once

#include "backends/backend.h"

#define DEFAULT_IMAGE "docker.io/library/python:3.13"

/* The greeting is the agent's first line: JSON, with what it has found or why it failed. */
#define MAX_GREETING 4096

/* What the agent needs until it has settled. Code gets none. */
#define SETTLING_CAPABILITIES \
    "CHOWN", "DAC_OVERRIDE", "FOWNER", "NET_BIND_SERVICE", "SETGID", "SETPCAP", "SETUID"

/* The sandbox's own folders: each one's name in the agent's "files", and its place. */
#define OWN_DIRECTORIES 4
extern const struct own_directory {
    const char *name, *path;
} own_directories[OWN_DIRECTORIES];

struct terms {
    const struct launch_spec *spec;
    const char *isolation; /* the least that the agent must find */
    char directory[32];    /* for the agent and "files", where no image has anything */
    unsigned uid, gid;
    uint64_t memory_mb, lease_ms;
    bool has_cpu_quota;
    bool lodges; /* the agent makes the container, and mounts its folders itself */
};

struct terms guest_config_new(const struct launch_spec *spec);

/* For where the limit on processes is the user's, which a kernel may count across sandboxes. */
void guest_config_take_own_user(struct terms *terms);

/* The agent's options. */
json_t *guest_config_options(const struct terms *terms);

/* Appends a tar with the agent, to be unpacked at the root. */
void guest_config_pack_agent(const char *path, struct buffer *tar);

/* For where passing the engine's limit would end the whole sandbox: the agent's watchdog then holds
 * the real one, and these are only behind it. */
uint64_t guest_config_outer_memory(const struct launch_spec *spec);
uint64_t guest_config_outer_pids(const struct launch_spec *spec);

/* Checks the agent's first line, and fills in the report. */
int guest_config_check_greeting(const struct terms *terms, const struct buffer *line,
                                struct error *err);
