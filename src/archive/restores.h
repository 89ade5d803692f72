/* The layout of a restore's work directory, which the guest agent makes (see
 * guest/snapshot/restore_commit.h) and the server's janitor removes after a crash. The process that
 * works in one holds a flock on it. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <unistd.h>

/* Beside the sandbox's own directories. It has a work directory for each restore. */
#define RESTORES "restores"

/* In a work directory: the unpacked snapshot, and the marker's names in the two passes. */
#define RESTORE_NEW "new"
#define RESTORE_CLEARING "clearing"
#define RESTORE_FILLING "filling"

/* Whether the sandbox's files are partly replaced, so that the restore must be finished. */
static inline bool restore_is_under_way(int work)
{
    return faccessat(work, RESTORE_CLEARING, F_OK, 0) == 0 ||
           faccessat(work, RESTORE_FILLING, F_OK, 0) == 0;
}
