/* Ways for a process to give up what it will not need. All are safe between clone and exec, and
 * return -1 with errno. */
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

/* Loads a compiled seccomp program. Where several refuse a call, the errno is the last one's. */
int seccomp_install(const struct embedded *filter);

/* 0 if the kernel has none, or only the first, which refuses every rename between folders. */
int landlock_usable_version(void);

/* Whether a ruleset of this version also keeps a process from every Unix socket that was bound
 * outside it, wherever that socket's file is. */
bool landlock_guards_sockets(int version);

enum landlock_access {
    LANDLOCK_READ,
    LANDLOCK_WRITE_FILES, /* those that exist */
    LANDLOCK_ALL,
};

/* Returns a ruleset that allows nothing. */
int landlock_begin(int version);
int landlock_allow(int ruleset, int version, const char *directory, enum landlock_access access);
int landlock_allow_opened(int ruleset, int version, int directory, enum landlock_access access);
int landlock_enforce(int ruleset);
