/* Theory of operation
 *
 * A project is a copy with a baseline. `attach` copies the user's files into a sandbox, and records
 * them as the baseline in the state directory, where the sandbox cannot reach. Every later action
 * compares one side with that baseline:
 *
 *   diff     scan the sandbox -> changes -> patch
 *   apply    scan the sandbox -> changes -> merge into the host    -> write -> advance the baseline
 *   pull     scan the host    -> changes -> merge into the sandbox -> write -> advance the baseline
 *   branch   scan the sandbox -> changes -> commits in the host's repository
 *
 * The guest only lists, reads and writes files. Its .git plays no part in finding changes, and
 * whatever it leaves out of a listing is not applied either.
 *
 * A baseline that is older than the files is safe: a change is merged again, and is found to be
 * there already. One that is newer would make the older files look like changes that revert work.
 * So the baseline always advances last.
 *
 * The helper runs one action and exits, so what lasts for the whole action is never freed. */
#pragma once

#include "archive/path_list.h"
#include "helper/project/baseline.h"
#include "helper/project/host_or_sandbox.h"
#include "helper/project/rules.h"
#include "wire/project_reports.h"

struct project {
    const json_t *job;
    int dir;    /* the sandbox's project directory; see worktree/project_layout.h */
    int output; /* for a patch, or -1 */
    struct log log;
    struct baseline baseline;
    struct rules rules;
    struct side host, sandbox;
    struct config_paths *git_paths; /* set for an action that writes to the host's files */

    json_t *report;
    struct path_list conflicts;
    struct error err; /* set by every function that fails */
};

/* Both files have a path, even if they are absent. The paths differ for a rename. */
struct change {
    struct file old, new;
    const char *warning; /* or NULL */
    bool has_conflict;   /* so a merge leaves it out */
};

static inline bool change_is_rename(const struct change *change)
{
    return strcmp(change->old.path, change->new.path) != 0;
}

static inline enum change_status change_status(const struct change *change)
{
    if (change_is_rename(change))
        return CHANGE_RENAMED;
    if (!file_exists(&change->old))
        return CHANGE_ADDED;
    return file_exists(&change->new) ? CHANGE_MODIFIED : CHANGE_DELETED;
}

/* The actions. */
int project_attach(struct project *project);
int project_diff(struct project *project);
int project_apply(struct project *project);
int project_pull(struct project *project);
int project_undo(struct project *project);
int project_branch(struct project *project);
