/* Puts an unpacked snapshot in the place of the sandbox's files, by renaming.
 *
 * The work directory, which archive/restores.h lays out, has the new files and gets the old ones.
 * While it holds a marker the swap is under way, and whoever finds it so finishes it: the files are
 * all old or all new. That holds after a power cut too, because the new files are synced before the
 * marker is made, and each pass is synced before the marker moves on.
 *
 * Where each folder is a volume of its own, the old are removed and the new copied instead. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/buffer.h"

/* The sandbox's own folders, of which a snapshot holds the first few. It ends with NULL. */
#define SNAPSHOT_DIRECTORIES 2
extern const char *const swap_directories[];

struct swap {
    int files; /* holds the sandbox's folders */
    int work, fresh;
    bool is_durable; /* false where there are no old files to lose */
    uint64_t file_count;

    /* Folders that stay, and only change their entries: a process would be left behind in
     * one that is moved, and a mount would go along. */
    struct buffer pinned;
    struct buffer kept; /* files that stay */
    int error;          /* the first */
};

void swap_init(struct swap *swap, int files, int work, bool is_durable, uint64_t file_count);
void swap_clear(struct swap *swap);

/* Where `files` has the path that code uses, or NULL if no snapshot holds it. The caller frees it.
 */
char *swap_own_path(const char *path);

/* Leaves a file or a directory in place of the snapshot's copy, whose status is `fresh`. A socket
 * has no copy, and then that is all zeroes. */
bool swap_can_keep(const struct swap *swap, const char *own, const struct stat *fresh);
void swap_keep(struct swap *swap, const char *own, const struct stat *old,
               const struct stat *fresh);

/* The first changes none of the sandbox's files. Once it has succeeded, the second must follow. */
int swap_begin(struct swap *swap, struct error *err);
int swap_finish(struct swap *swap, struct error *err);

/* Finishes a swap that was under way, if there is one. */
void swap_resume(int files, int work);
