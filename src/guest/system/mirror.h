/* A mirror is a directory tree with whatever differs between the system and its image. It holds
 * each new or changed entry under its own path. A deleted one is a symlink to MIRROR_DELETED.
 *
 * Code can tamper with both trees, so these functions follow no symlink and enter no other mount.
 * They need CAP_DAC_OVERRIDE, and they block. Each goes on after a failure, and adds a line with
 * the path and the cause to `failures`. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define MIRROR_DELETED "/.sandpit-deleted"

/* The times are on the wall clock, and are compared with each entry's ctime. */
struct mirror_baseline {
    struct buffer index; /* see image_files.h */
    uint64_t image_ms;   /* an older entry is as it was in the image */
    uint64_t saved_ms;   /* an older entry was up to date in the mirror */
};

/* Updates the mirror, leaving out the files that would take it over `limit` bytes. */
void mirror_save(int mirror, const struct mirror_baseline *baseline, uint64_t limit,
                 struct buffer *failures);

/* Applies the mirror to a system that is as in the image. */
void mirror_restore(int mirror, struct buffer *failures);
