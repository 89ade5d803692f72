/* Makes host files belong to the guest's root, whose host id matches no account. These functions
 * run in the server, and return -1 with errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A root server maps guest ids to this range, which neither useradd nor systemd allocates. Stored
 * files have these owners, so it cannot change. */
#define SHIFTED_ID_BASE 0x70000000U
#define SHIFTED_ID_COUNT 65536U
/* The last guest id. No host id is mapped to it, so it can read only world-readable files. */
#define PUBLIC_READER_ID (SHIFTED_ID_COUNT - 1)

/* Creates a directory if it is missing, and sets its mode and owner. Symlinks are not followed. */
int idmap_make_directory(int dir, const char *name, mode_t mode, bool shifted);

/* For a clone of a root server that is in a sandbox's user namespace. */
int idmap_become_guest_root(void);

/* Returns a detached, recursive clone of a directory, with its owner mapped to the guest's root. */
int idmap_clone_as_owner(const char *path, uint64_t attributes);

/* Returns a detached, read-only clone of a directory, with each host id mapped to the same guest
 * id. */
int idmap_clone_shifted(const char *path);
