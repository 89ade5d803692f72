/* The sandbox's files as they are now, in the shape of a snapshot (places.h). */
#pragma once

#include "base/error.h"
#include "guest/tree/node.h"

#define CHECKPOINT_DIRECTORY "logs/checkpoint"
#define CHECKPOINT_IMAGE "python-1.image"
#define PACKAGE_LIST "logs/packages-1"

/* In a shared part, beside its files. */
#define SHARED_INDEX ".index"

struct current {
    /* Set these first. */
    const char *base; /* names the base system */
    bool has_tmp, is_for_restore;

    struct node *tree;
    struct node *shared_system; /* the shared layers below the system's own, merged; or NULL */
    struct node *shared_home;   /* or NULL */
    struct node *index;
};

/* Waits for any earlier snapshot's process to have written the index, and reads that. */
void current_begin(struct current *current);

int current_scan(struct current *current, struct error *err);

/* Writes the index, and lets the next process begin. */
void current_end(const struct current *current);

/* Returns the tree of a shared part, or NULL. It takes the descriptor, which may be -1. */
struct node *current_read_shared(int part);
