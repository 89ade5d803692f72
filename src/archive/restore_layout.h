/* The layout of a restore's work directory. The guest agent creates it (see
 * guest/snapshot/journal.h), and the server's gc removes it after a crash. The process
 * that uses a work directory holds a flock on it. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <unistd.h>

/* This directory is beside the sandbox's volumes, and has a work directory for each restore. */
#define RESTORES "restores"

/* Also beside the volumes: where a sandbox extracts the parts that a snapshot's children share. */
#define SHARED_DRAFTS "shared"

/* In a work directory: the files to move in, and the journal's name in each of the two
 * passes. */
#define RESTORE_NEW "new"
#define RESTORE_CLEARING "clearing"
#define RESTORE_FILLING "filling"

/* Whether the sandbox's files are partly replaced, so that the restore must be finished. */
static inline bool restore_is_under_way(int work)
{
    return faccessat(work, RESTORE_CLEARING, F_OK, 0) == 0 ||
           faccessat(work, RESTORE_FILLING, F_OK, 0) == 0;
}
