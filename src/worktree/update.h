/* Writes and deletes a set of files in a working tree, in three stages:
 *
 * 1. Check that each file is as the caller last saw it, and that nothing is in the way.
 * 2. Stage each new version under a temporary name, and sync it. Nothing has changed yet.
 * 3. Commit: delete, then rename. This needs no space and has been checked, so it rarely fails.
 *
 * A temporary name follows from the update's id, so another process can clean up after a crash. */
#pragma once

#include "worktree/worktree.h"

struct file_update {
    const char *path;
    struct file_status expected;
    uint32_t mode;        /* the new one; MODE_ABSENT deletes the file */
    const char *target;   /* of a link */
    uint16_t permissions; /* of the file that it comes from; 0 for the defaults */
    size_t staged_depth;  /* how much of `path` names the directory with the temporary file */
};

struct update {
    struct worktree *tree;
    const char *id;
    struct file_update *files;
    size_t count;

    void (*conflict)(void *ctx, size_t index, const char *reason);
    int (*write)(void *ctx, size_t index, int fd); /* the content; returns -1 with errno */
    void *ctx;
};

/* Reports each obstacle, and returns false if there was one. */
bool update_check(const struct update *update);

/* After either of these fails, call update_discard. */
int update_stage(const struct update *update, struct error *err);
int update_commit(const struct update *update, struct error *err);

/* Removes the temporary files. It needs only the id and the paths. */
void update_discard(const struct update *update);
