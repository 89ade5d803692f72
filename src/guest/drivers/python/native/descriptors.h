/* The descriptors of a process that has threads: recorded at the fork, and rebuilt in the copy. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Mirrored in _sandpit/threads.py, as is struct descriptor_report. */
enum descriptor_loss {
    LOSS_NONE,
    LOSS_FILE,
    LOSS_CONNECTION,
    LOSS_LISTENER,
    LOSS_OTHER,
};

struct descriptor_report {
    int64_t fd, flags;
    int64_t size; /* at the fork */
    int64_t inode;
    int64_t is_file, is_locked;
    int64_t loss;
    const char *path; /* of a file */
};

/* Which descriptors the copy keeps as they are. Mirrored in _sandpit/threads.py. */
struct kept_descriptors {
    int64_t first, last;
    int64_t outputs[2]; /* and any duplicate of these */
};

/* In the original, with its threads parked. Returns 0, -ENOTSUP if a descriptor could not be
 * rebuilt and threads cannot do without it, or another error. descriptors_free must follow. */
int descriptors_record(const struct kept_descriptors *kept, bool is_for_image);
void descriptors_free(void);

/* In the copy: replaces each recorded descriptor with an inert handle. False on failure. */
bool descriptors_detach(void);

/* In a process that was restored from an image, which has only the kept descriptors: gives it the
 * same inert handles, on the files that now have the recorded paths. False on failure. */
bool descriptors_reattach(void);

/* In the copy. Files whose paths begin with one of the NULL-terminated `replaced` are opened by
 * path, because a snapshot's restore has put new files there. False on failure. */
bool descriptors_rebuild(const char *const *replaced);

/* NULL past the last. */
const struct descriptor_report *descriptors_report(long index);
