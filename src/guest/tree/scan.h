/* Reads a tree from the disk. Nothing may be changing it meanwhile. */
#pragma once

#include "base/error.h"
#include "guest/tree/node.h"

struct scan_spec {
    int directory; /* contains the tree, and must stay open while the tree is used */
    const char *name;
    struct node *earlier; /* the result of an earlier scan, which this one reuses; or NULL */
    bool is_layer;        /* an overlay's: look for opaque directories */
    const char *whiteout; /* if not NULL, a symlink with this target is a whiteout */
    enum {
        DEPTH_CHECKED,   /* it must fit in a snapshot */
        DEPTH_TRUNCATED, /* a directory that would not fit counts as empty */
        DEPTH_OF_PATCH,  /* it may be as deep as anything that a snapshot can hold */
    } depth;
};

/* Sets `tree` to NULL if there is no such entry. Files that may have changed have no chunks. */
int scan_tree(const struct scan_spec *spec, struct node **tree, struct error *err);

/* Reads a regular file to find its chunks, unless it has them. Returns -1 with errno. */
int scan_chunks(struct node *file);

/* Sets `link_group` throughout a tree. It depends only on the paths that are linked. */
void scan_link_groups(struct node *tree);
