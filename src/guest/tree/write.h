/* Writes a tree to the disk. The tree may be hostile: no symlink is followed, and no device but a
 * whiteout is created. It needs a umask of 0. */
#pragma once

#include "base/json.h"
#include "guest/tree/node.h"

struct tree_writer {
    /* Returns a chunk of a file that is not on the disk, or NULL with `err` set. The chunks are
     * asked for in the order of tree_list_chunks, though some may be skipped. */
    const char *(*read_chunk)(struct content content, struct error *err);

    /* Optional. A directory that this refuses is skipped. `path` is from the top, as "/a/b". */
    bool (*may_enter)(int dir, const char *name, const char *path);

    const char *whiteout; /* write whiteouts as symlinks to this; NULL for devices */
    bool is_layer;        /* mark the opaque directories */
    uint64_t entry_count; /* written so far */
};

/* Appends the struct content of each chunk that writing the tree needs. */
void tree_list_chunks(const struct node *tree, struct buffer *contents);

/* Writes a directory's entries and metadata into `dir`. Directories that exist are merged, and
 * anything else that is in the way is replaced. */
int tree_write(struct tree_writer *writer, int dir, const struct node *directory,
               struct error *err);

/* Sets the owner, mode and mtime. An owner or a set-id bit that this sandbox cannot set is dropped.
 * Returns -1 with errno. */
int tree_set_metadata(int dir, const char *name, const struct node *node);

/* Removes any entry in place, except for mount points. Returns -1 with errno. */
int tree_delete(int dir, const char *name);
