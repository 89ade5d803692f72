/* Replaces the sandbox's files with an unpacked snapshot, in a way that survives a crash.
 * restore_commit.c gives the theory of operation. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/buffer.h"

/* The names of the sandbox's directories, ending with NULL. A snapshot holds the first
 * SNAPSHOT_DIRECTORIES of them. */
#define SNAPSHOT_DIRECTORIES 2
extern const char *const swap_directories[];

struct swap {
    int files;       /* the parent of the sandbox's directories */
    int work, fresh; /* the work directory, and RESTORE_NEW in it */
    bool is_durable; /* false where there are no old files to lose */
    uint64_t file_count;

    /* struct pin: directories that stay in place while their entries are replaced. */
    struct buffer pinned;
    struct buffer kept; /* struct kept_file */
    int error;          /* the first errno */
};

void swap_init(struct swap *swap, int files, int work, bool is_durable, uint64_t file_count);
void swap_clear(struct swap *swap);

/* Converts a path as user code sees it to one relative to `files`. Returns NULL if snapshots do not
 * cover it. The caller frees the result. */
char *swap_own_path(const char *path);

/* Keeps a file or directory instead of the snapshot's copy, whose status is `fresh`. For a socket,
 * which has no copy, `fresh` is all zeroes. */
bool swap_can_keep(const struct swap *swap, const char *own, const struct stat *fresh);
void swap_keep(struct swap *swap, const char *own, const struct stat *old,
               const struct stat *fresh);

/* `begin` changes none of the sandbox's files. If it succeeds, `finish` must follow. */
int swap_begin(struct swap *swap, struct error *err);
int swap_finish(struct swap *swap, struct error *err);

/* Finishes an interrupted commit, if `work` has a marker. */
void swap_resume(int files, int work);
