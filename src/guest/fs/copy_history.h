/* Remembers the checksum that each file had when it was last copied, so that a copy in can tell an
 * outdated file from one that the sandbox has changed.
 *
 * The history is kept with the files that it describes. That of /workspace and the home directory
 * is in the home directory, so a snapshot saves and restores both together. That of other paths,
 * which a restore leaves alone, is beside the logs. Every backend keeps both places.
 *
 * A file without an entry counts as changed. So a history that is lost, damaged or trimmed costs a
 * conflict and never a file, and code that tampers with it can harm only its own work. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum copy_direction {
    COPIED_IN,
    COPIED_OUT, /* or found to be on the host already */
    EXPORTED,   /* the host path got content that the sandbox wrote, from whichever path */
};

struct copy_history {
    char *directory;
    uint64_t guest_top, host_top; /* the checksum_path of the copy's two ends */
    struct buffer known, added;
    bool is_loaded;
};

/* For one copy, between the resolved `path` and the host path whose checksum_path is `host`.
 * Nothing is read yet, and nothing needs freeing, as a copy has a process of its own. */
struct copy_history copy_history_open(const char *path, uint64_t host, const char *logs);

/* `path` starts from the top of the copy. Returns the checksum of the file's last copy in, or of
 * its last copy out to this same host path if that came later; or 0. */
uint64_t copy_history_find(struct copy_history *history, const char *path);

/* The checksum in the file's latest entry of one kind, or 0. */
uint64_t copy_history_last(struct copy_history *history, enum copy_direction direction,
                           const char *path);

void copy_history_add(struct copy_history *history, enum copy_direction direction, const char *path,
                      uint64_t checksum);
void copy_history_save(struct copy_history *history);
