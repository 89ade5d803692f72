/* The startup contract between the guest agent and the backends that run an image. The guest agent
 * starts there as root, turns the container into a sandbox and drops its privileges.
 * src/guest/init/container_init.c is the guest's side. */
#pragma once

#include "backends/backend.h"

#define DEFAULT_IMAGE "docker.io/library/python:3.13"

/* The boot report is the guest agent's first line: JSON with what it detected, or why it failed. */
#define MAX_BOOT_REPORT 4096

/* The capabilities that the guest agent needs during container init. Code gets none. */
#define INIT_CAPABILITIES \
    "CHOWN", "DAC_OVERRIDE", "FOWNER", "NET_BIND_SERVICE", "SETGID", "SETPCAP", "SETUID"

/* The sandbox's writable directories: each one's name under the guest agent's "files" directory,
 * and its mount point. */
#define GUEST_VOLUME_COUNT 4
extern const struct guest_volume {
    const char *name, *path;
} guest_volumes[GUEST_VOLUME_COUNT];

/* Where else the volume is mounted, or NULL. */
const char *guest_volume_second_path(const struct launch_spec *spec,
                                     const struct guest_volume *volume);

struct guest_config {
    const struct launch_spec *spec;
    const char *isolation; /* the minimum that the guest agent must detect, or NULL */
    char directory[32];    /* holds the guest agent and "files"; random, so no image has it */
    unsigned uid, gid;
    uint64_t memory_mb, lease_ms;
    bool has_cpu_quota;
    /* The guest agent creates its own namespaces and mounts the volumes itself. */
    bool makes_own_namespaces;
};

struct guest_config guest_config_new(const struct launch_spec *spec);

/* Derives the uid and gid from the sandbox's id. Use it where the process limit is per user,
 * because the kernel may count one uid's processes across sandboxes. */
void guest_config_use_unique_uid(struct guest_config *config);

/* The guest agent's command-line options. */
json_t *guest_config_options(const struct guest_config *config);

/* Appends a tar archive that, unpacked at the root, puts the guest agent at `path`. */
void guest_config_pack_agent(const char *path, struct buffer *tar);

/* Looser limits, for engines that kill the whole sandbox when it hits theirs. The guest agent's
 * watchdog enforces the real limits, and these are only a backstop. */
uint64_t guest_config_outer_memory(const struct launch_spec *spec);
uint64_t guest_config_outer_pids(const struct launch_spec *spec);

/* Checks the boot report against the config, and fills in the launch report. */
int guest_config_check_boot_report(const struct guest_config *config, const struct buffer *line,
                                   struct error *err);
