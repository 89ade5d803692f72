/* The steps with which a process hardens itself. The native launch, the guest agent and the
 * helper use them. All are safe between clone and exec; those that can fail return -1 with
 * errno.
 *
 * Drop capabilities first, because that sets no_new_privs, which Landlock and seccomp require.
 * Install seccomp last, because its filters may forbid the other steps. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include "os/embedded.h"

void confine_disable_core_dumps(void);

/* Keeps `wanted` of the CPUs in the set. `offset` rotates the choice, to spread sandboxes out. */
void confine_choose_cpus(cpu_set_t *cpus, unsigned wanted, unsigned offset);

#define CAPABILITY_BIT(capability) (1U << (capability))

struct capability_limits {
    uint32_t kept;     /* what the process itself keeps */
    uint32_t bounding; /* the most that its children can have */
    bool before_exec;  /* the process is about to exec, and `kept` must survive that */
};

/* Drops every other capability, at once or else at the exec, and sets no_new_privs. */
int confine_drop_capabilities(struct capability_limits limits);

/* Installs a compiled seccomp filter. If several filters deny a call, the last one's errno is
 * used. */
int seccomp_install(const struct embedded *filter);

/* Returns Landlock's ABI version. Version 1 forbids every rename between directories, so it
 * counts as 0, like a kernel without Landlock. */
int landlock_usable_version(void);

/* Whether this version can block connections to Unix sockets that were bound outside the domain,
 * wherever their files are. */
bool landlock_guards_sockets(int version);

enum landlock_access {
    LANDLOCK_READ,
    LANDLOCK_WRITE_FILES, /* existing files only */
    LANDLOCK_ALL,
};

/* Returns the descriptor of a ruleset that allows nothing yet. */
int landlock_begin(int version);
int landlock_allow(int ruleset, int version, const char *directory, enum landlock_access access);
int landlock_allow_opened(int ruleset, int version, int directory, enum landlock_access access);
int landlock_enforce(int ruleset);
