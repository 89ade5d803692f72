/* Makes the host's files those of a guest's root, who is an id of no account outside. These run in
 * the server, and return -1 with errno. */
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

/* Makes a folder unless it is there, and sets its mode. No link is followed. */
int idmap_make_directory(int dir, const char *name, mode_t mode, bool shifted);

/* A detached copy of a folder with its mounts, in which its owner is the guest's root. */
int idmap_clone_as_owner(const char *path, uint64_t attributes);

/* A detached, read-only copy of a folder, in which each of the host's ids is that of the guest. */
int idmap_clone_shifted(const char *path);
