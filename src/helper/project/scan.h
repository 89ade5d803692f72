/* Walks one side, and finds the files that may differ from the baseline, by their status alone.
 * Excluded directories are never entered. */
#pragma once

#include "helper/project/project.h"

struct found {
    char *path; /* of a directory, it ends with a slash */
    struct file_status status;
    struct baseline_entry *entry; /* NULL if it is new */
    bool is_build_output;
};

struct scan {
    struct side *side;
    const struct stamps *stamps;
    /* Also find directories, and build output in a repository. For the first copy of the host. */
    bool finds_everything;
    bool needs_every_file; /* one that cannot be seen counts as deleted, not as unchanged */
    const struct buffer
        *named; /* of paths that count even if they look like build output; or NULL */

    struct buffer found;       /* of struct found */
    struct buffer deleted;     /* of struct baseline_entry * */
    struct path_list ignored;  /* in the sandbox, the new paths that are */
    struct path_list left_out; /* with reasons */
};

#define LEFT_OUT_CREDENTIAL "it looks like a credential, and git does not track it"
#define LEFT_OUT_UNREADABLE "it cannot be read"

int scan_run(struct project *project, struct scan *scan);
