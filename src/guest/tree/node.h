/* A directory tree in memory: the sandbox's files as they are, or as a snapshot has them.
 *
 * Trees share nodes, so change a copy (node_copy) unless the change holds for every tree. They are
 * built only in short-lived child processes, and are freed all at once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/memory.h"

/* Stands for the uid or gid that code runs as, which differs between backends. */
#define NODE_OWN_ID UINT32_MAX

/* For the directories that a snapshot puts above a tree, beyond TREE_MAX_DEPTH. */
#define SPARE_DEPTH 8

/* Files are cut at multiples of this offset, and around holes. */
#define CHUNK_SIZE (128 * KIB)

/* Identifies some bytes. */
struct content {
    uint64_t hash;
    uint32_t size;
} __attribute__((packed));

struct file_chunk {
    uint64_t offset;
    struct content content;
} __attribute__((packed));

struct node {
    const char *name;
    mode_t mode; /* a character device is a whiteout: it deletes a lower layer's entry */
    uint32_t uid, gid;
    uint32_t count; /* of the children or the chunks */
    int64_t mtime_ns;
    uint64_t size;       /* of a regular file, or of a symlink's target */
    uint64_t link_group; /* the same for names that are hard links to each other; or 0 */
    union {
        struct node **children; /* sorted by name */
        struct file_chunk *chunks;
        const char *target;
    };
    struct content listing; /* of a directory, if `has_listing` */
    bool has_listing;
    bool has_chunks;
    bool was_opaque; /* before node_flatten */
    bool is_opaque;  /* a directory that hides the lower layers' */

    /* Where it is on the disk, if it is. The top of such a tree has no parent, but a descriptor of
     * the directory that contains it. */
    bool is_on_disk;
    bool is_shared; /* in a read-only layer that other sandboxes use too */
    bool has_links; /* it has more than one name */
    /* Any change to its chunks, or to its children's names, will show in the inode or the ctime. */
    bool is_settled;
    int top_directory;
    struct node *parent;
    uint64_t inode;
    int64_t ctime_ns;

    /* Marks for a restore */
    bool must_replace, must_stay;
    const struct node *same_file; /* a file on the disk, of which this is to be another name */
};

/* Zeroed memory, which lasts until node_free_all. Any thread may call it. */
NEVER_NULL void *node_alloc(size_t size);
NEVER_NULL char *node_strndup(const char *text, size_t length);
void node_free_all(void);

struct node *node_new(const char *name, mode_t mode);
struct node *node_new_symlink(const char *name, const char *target);

/* The copy of a directory has the same children, in a list of its own, or none. */
struct node *node_copy(const struct node *node, const char *name);
struct node *node_copy_empty(const struct node *directory);

static inline bool node_is_directory(const struct node *node)
{
    return node && S_ISDIR(node->mode);
}

static inline bool node_is_whiteout(const struct node *node)
{
    return node && S_ISCHR(node->mode);
}

/* These take NULL or any node, and return NULL if there is no such entry. `path` is relative. */
struct node *node_child(const struct node *directory, const char *name);
struct node *node_find(const struct node *directory, const char *path);

/* Adds a child, or replaces the one with its name. */
void node_set_child(struct node *directory, struct node *child);
void node_remove_child(struct node *directory, const char *name);

/* Puts `node`, or nothing if that is NULL, at a path below `top`. The directories on the way are
 * replaced with copies. Missing ones take their metadata from the tree `like`, which may be NULL.
 */
void node_put(struct node *top, const char *path, const struct node *node, const struct node *like);

/* Returns what an overlay would show of the two layers, with the whiteouts that a layer below both
 * would need. Either may be NULL. */
struct node *node_merge(struct node *lower, struct node *upper);

/* Returns a tree without whiteouts and opaque directories. */
struct node *node_flatten(struct node *node);

/* The disk space that the tree needs, without its shared nodes. Chunks must be known. */
uint64_t node_disk_size(const struct node *node);

/* Steps through the children of two directories together, by name. Either may be NULL or a file. */
struct node_pairs {
    const struct node *directories[2];
    uint32_t next[2];
};
bool node_next_pair(struct node_pairs *pairs, struct node **first, struct node **second);

/* For a node on the disk. No symlink is followed. Both return -1 with errno. The first returns a
 * descriptor that stays valid until the next call, and must not be closed. */
int node_borrow_parent(const struct node *node);
int node_open(const struct node *node);

/* Its path from the top of its tree, for messages. The caller frees it. */
char *node_path(const struct node *node);
