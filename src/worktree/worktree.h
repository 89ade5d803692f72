/* Lists and reads a project's files: the user's on the host, or their copy in a sandbox. Paths are
 * relative to the top, which is "". No symlink is ever followed. These functions block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* A file has one of git's modes, so permissions other than the executable bit do not count. */
enum {
    MODE_ABSENT = 0,
    MODE_SPECIAL = 1,    /* a FIFO, a socket or a device */
    MODE_MOUNTED = 2,    /* a mount point, or a path below one */
    MODE_UNREADABLE = 3, /* it may exist */
    MODE_DIRECTORY = 0040000,
    MODE_FILE = 0100644,
    MODE_EXECUTABLE = 0100755,
    MODE_LINK = 0120000,
};

static inline bool mode_is_regular(uint32_t mode)
{
    return mode == MODE_FILE || mode == MODE_EXECUTABLE;
}

/* A symlink's content is its target. */
static inline bool mode_has_content(uint32_t mode)
{
    return mode_is_regular(mode) || mode == MODE_LINK;
}

/* Code can set a file's mtime but not its ctime, so any change to a file changes its status. The
 * exception is a change in the same clock tick as the last one, which `is_recent` warns of. */
struct file_status {
    uint32_t mode;
    uint16_t permissions, is_recent;
    uint64_t size, inode, mtime_ns, ctime_ns;
};

bool file_status_equal(const struct file_status *a, const struct file_status *b);

struct worktree {
    int root;
    bool in_sandbox; /* where mounts are not part of the project */
    int dir;         /* the directory that was opened last, or -1 */
    struct buffer dir_path;
};

/* Borrows the descriptor. */
struct worktree worktree_at(int root, bool in_sandbox);

/* Call it after removing a directory, which may be the one that is kept open. */
void worktree_close(struct worktree *tree);

/* Opens the directory that the first `length` bytes of `path` name. The descriptor is borrowed
 * until the next call. Returns -1 with errno, which is EXDEV at a mount point. */
int worktree_directory(struct worktree *tree, const char *path, size_t length);

/* Likewise for the directory that holds `path`, and points `name` at its last component. */
int worktree_parent(struct worktree *tree, const char *path, const char **name);

struct file_status worktree_status(struct worktree *tree, const char *path);

/* Returns MODE_DIRECTORY, or else the mode that kept it from being listed. */
typedef void worktree_entry_fn(void *ctx, const char *name, const struct file_status *status);
uint32_t worktree_list(struct worktree *tree, const char *directory, worktree_entry_fn *found,
                       void *ctx);

#define WORKTREE_CHUNK (128 * 1024)

/* Sets `status`. If the file has content, passes it to `sink` in one or more chunks, of which only
 * an empty file's is empty. Fails if `sink` does, which must then set `err`. */
typedef int worktree_sink(void *ctx, uint64_t offset, const char *bytes, size_t length);
int worktree_read(struct worktree *tree, const char *path, struct file_status *status,
                  worktree_sink *sink, void *ctx, struct error *err);
