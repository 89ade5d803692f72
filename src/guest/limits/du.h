/* Adds up the space that a tree takes, a little at a time, at any depth with one descriptor. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

struct du {
    uint64_t bytes, count;
    bool is_incomplete; /* a folder moved under it, so some of the tree was missed */

    DIR *directory; /* NULL unless it is under way */
    bool listed;
    struct buffer to_visit; /* a stack of names, and of ways back up */
    const char *excluded;
};

/* `spared` is an entry at the top to leave out, or NULL. */
void du_start(struct du *du, int root, const char *excluded);

/* Works for up to `slice_ms`. True once it has finished. */
bool du_continue(struct du *du, uint64_t slice_ms);
