/* Writes a copied tree among files that exist already. It blocks, so it runs in a process of its
 * own. The stream is hostile: no link is followed, and no device or set-id file is made.
 *
 * A merge has three stages, so that one that fails or has a conflict changes nothing:
 *
 * 1. Receive. Each file is written under a temporary name beside its destination, and compared with
 *    what is there. In a directory that the merge has just made, a file gets its own name at once,
 *    so a first copy costs no rename and no fsync.
 * 2. Check. The caller sees each file that is about to be replaced, and may back it up or report a
 *    conflict. The new versions are then synced to disk.
 * 3. Commit. The temporary files are renamed into place.
 *
 * A failure in the first two stages removes whatever the merge has made. Trouble with one entry
 * below the top only skips that entry. */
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
    uint64_t old_checksum, old_stamp; /* of the one that it replaces; see merge_read_old */
    enum merge_action action;
    bool is_directory;
    char temporary[ID_SIZE]; /* its name until the commit, or "" */
    char name[];
};

struct merge;

/* merge_path says where the entry is, and `dir` holds it. -1 ends the walk. */
typedef int merge_visitor(struct merge *merge, struct merge_entry *entry, int dir);

struct merge_options {
    int root;
    const char *path; /* below `root`, starting with a slash; its directories are made */
    const char *shown_as;
    uint64_t limit, used; /* in bytes */
    bool overwrite;       /* else an entry that is there already, and differs, is skipped */
    bool spare_mounts;    /* for a clone, which nobody expects to change a host folder */
    const char *secret;   /* a path, as `path` is, that is never entered; or NULL */

    /* On the host, no git repository is made or changed, and no link leads out of the tree. In a
     * sandbox, only a .git that exists is left alone. */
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

/* Visits each file and link that is now as the tree has it, with a `dir` of -1. */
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

/* For `check`: the merge will fail, once it has found the other conflicts. */
void merge_conflict(struct merge *merge, const char *reason);

/* For `check`: skips the entry because of errno, or fails the merge if the disk is the cause. */
int merge_give_up_on(struct merge *merge, struct merge_entry *entry, int dir);
