/* Unpacks an archive among existing files, for copies into and out of a sandbox. This blocks, so
 * it runs in a separate process. The archive is hostile: no symlink is followed, and no device
 * or set-id file is created. merge.c describes the three stages. */
#pragma once

#include <sys/stat.h>

#include "archive/path_list.h"
#include "archive/reader.h"
#include "base/json.h"
#include "base/text.h"

/* Above this many files, one syncfs is quicker than an fsync for each. */
#define MERGE_MAX_FSYNCS 64

enum merge_action {
    MERGE_SKIPPED,
    MERGE_UNCHANGED,
    MERGE_ADDED,
    MERGE_REPLACED,
};

struct merge_entry {
    struct merge_entry *next, *children;
    uint64_t bytes, checksum;         /* of the new file or link */
    uint64_t old_checksum, old_stamp; /* of the replaced file; see merge_read_old */
    enum merge_action action;
    bool is_directory;
    char temporary[ID_SIZE]; /* its name until the commit, or "" */
    char name[];
};

struct merge;

/* `dir` is the entry's parent, and merge_path gives its path. Returning -1 ends the walk. */
typedef int merge_visitor(struct merge *merge, struct merge_entry *entry, int dir);

struct merge_options {
    int root;
    const char *path; /* below `root`, with a leading slash; missing parents are created */
    const char *shown_as;
    uint64_t limit, used; /* in bytes */
    bool overwrite;       /* otherwise, an existing entry that differs is skipped */
    bool spare_mounts;    /* skip mount points: a clone must not change a host directory */
    const char *secret;   /* a directory to exclude, in the same form as `path`; or NULL */

    /* On the host, no git repository is created or changed, and no symlink may point outside the
     * tree. In a sandbox, only an existing .git is protected. */
    bool on_host;

    /* The rest are optional. */
    void *ctx;
    /* Returns why the current entry must not be written, or NULL. */
    const char *(*forbids)(struct merge *merge, enum record_type type);
    /* Runs in the second stage, for each file or link that would be replaced. */
    merge_visitor *check;
    /* Runs after the last check, if there was one. */
    int (*before_commit)(struct merge *merge);
    bool (*is_cancelled)(void);
};

struct merge {
    struct merge_options options;
    struct tree_reader reader;
    int parent;              /* the directory that holds the top entry */
    struct merge_entry *top; /* NULL if nothing has arrived */
    size_t memory, replacements;
    dev_t synced_device;
    merge_visitor *visit_copied;
    uint64_t files, bytes, unchanged;
    struct path_list skipped, replaced, conflicts;
};

/* Returns a report: {files, bytes, unchanged, replaced, replaced_count, skipped, skipped_count}, or
 * {error: {code, message}}, which for a conflict also has `conflicts` and `conflicts_count`. */
json_t *merge_run(struct merge *merge, FILE *in, const struct merge_options *options);

/* Visits each file and symlink that was written or was already identical. `dir` is -1. */
int merge_each_copied(struct merge *merge, merge_visitor *visit);

void merge_clear(struct merge *merge);

/* For visitors: the current entry's path from the top, which is "" for the top itself. */
static inline const char *merge_path(const struct merge *merge)
{
    return buffer_text(&merge->reader.path);
}

/* For `check`: sets the entry's old_checksum, and copies the old file to `copy_dir` unless that is
 * -1. If the file changes between this and the commit, it is not replaced. Returns -1 with errno.
 */
int merge_read_old(struct merge_entry *entry, int dir, int copy_dir, const char *copy_name);

/* For `check`: records a conflict. The merge fails after checking the remaining files. */
void merge_conflict(struct merge *merge, const char *reason);

/* For `check`: skips the entry because of errno, or fails the merge if the disk is the cause. */
int merge_give_up_on(struct merge *merge, struct merge_entry *entry, int dir);
