/* Ways for a process to give up what it will not need. All are safe between clone and exec, and
 * return -1 with errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "os/embedded.h"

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
