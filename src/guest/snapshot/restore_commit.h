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
extern const char *const sandbox_directories[];

struct restore_commit {
    int files;       /* the parent of the sandbox's directories */
    int work, fresh; /* the work directory, and RESTORE_NEW in it */
    bool is_durable; /* false where there are no old files to lose */
    uint64_t file_count;

    /* struct pin: directories that stay in place while their entries are replaced. */
    struct buffer pinned;
    struct buffer kept; /* struct kept_file */
    int error;          /* the first errno */
};

void restore_commit_init(struct restore_commit *commit, int files, int work, bool is_durable,
                         uint64_t file_count);
void restore_commit_clear(struct restore_commit *commit);

/* Converts a path as user code sees it to one relative to `files`. Returns NULL if snapshots do not
 * cover it. The caller frees the result. */
char *restore_commit_stored_path(const char *path);

/* Keeps a file or directory instead of the snapshot's copy, whose status is `fresh`. For a socket,
 * which has no copy, `fresh` is all zeroes. */
bool restore_commit_can_keep(const struct restore_commit *commit, const char *stored,
                             const struct stat *fresh);
void restore_commit_keep(struct restore_commit *commit, const char *stored, const struct stat *old,
                         const struct stat *fresh);

/* `begin` changes none of the sandbox's files. If it succeeds, `finish` must follow. */
int restore_commit_begin(struct restore_commit *commit, struct error *err);
int restore_commit_finish(struct restore_commit *commit, struct error *err);

/* Finishes an interrupted commit, if `work` has a marker. */
void restore_commit_resume(int files, int work);
