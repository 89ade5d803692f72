/* The helper's reports about a project, decoded. They borrow from the JSON. */
#pragma once

#include "wire/guest_replies.h"

enum patch_format {
    PATCH_FOR_GIT,    /* whole, with binary files, and with paths from the repository's top */
    PATCH_FOR_REVIEW, /* binary files are only named, and paths start at the project */
    PATCH_BY_FILE,    /* the same as lines of JSON: each change, with its "patch" */
    PATCH_STAT,       /* a line for each file */
};

enum change_status {
    CHANGE_ADDED,
    CHANGE_MODIFIED,
    CHANGE_DELETED,
    CHANGE_RENAMED,
    CHANGE_STATUSES,
};
extern const char *const change_status_names[CHANGE_STATUSES];

struct change_entry {
    const char *path;
    const char *old_path; /* of a rename */
    enum change_status status;
    const char *warning; /* or NULL */
};
struct change_entry reply_change(const struct reply_list *list, size_t index);

/* Appends a line such as "M src/main.c", without its newline. `detail` may be NULL. */
void change_describe(struct buffer *into, const struct change_entry *change, const char *detail);

struct attach_report {
    uint64_t files;
    const char *commit, *sandbox_commit, *branch; /* each may be NULL */
    bool is_plain;                       /* it was treated as a directory outside any repository */
    bool is_copied;                      /* even if it then failed */
    struct reply_list left_out, notices; /* reply_path */
};
void reply_decode_attach(const json_t *report, struct attach_report *out);

struct changes_report {
    struct reply_list changes; /* reply_change */
    uint64_t counts[CHANGE_STATUSES], warnings;
    uint64_t unselected;                            /* the changes that the paths left out */
    const char *digest;                             /* or NULL */
    struct reply_list conflicts, left_out, ignored; /* reply_path */

    /* Branches and the stash in the sandbox, with commits that neither HEAD nor the host has. It is
     * filled in only for a branch, with no changes, or with the job's `is_last`. */
    struct reply_list other_refs; /* reply_path */
    const char *host_branch;      /* NULL unless the user has switched to it since the copy */

    const char *branch, *commit; /* NULL unless a branch was made, or an undo deleted one */
    uint64_t commits;
};
void reply_decode_changes(const json_t *report, struct changes_report *out);

/* Appends a summary such as "3 files (2 modified, 1 deleted)". */
void changes_summarize(struct buffer *into, const struct changes_report *report);
