/* Decides which host directories may be a sandbox's project, according to --project and --share.
 *
 * A client may start the server in any directory, so `--project .` can mean anything. The home
 * directory, and any above it, is therefore never a project, and neither is a repository there,
 * such as one of dotfiles. */
#pragma once

#include "policy/policy.h"

struct project_grant {
    char *path; /* resolved */
    /* Where the ignore rules begin: the top of the repository that has the granted directory, or
     * else that directory itself. */
    char *top;
    bool writable;
    bool must_not_be_ignored; /* it is inside a --project, which grants only what git shows */
};

void project_grant_clear(struct project_grant *grant);
#define auto_project_grant __attribute__((cleanup(project_grant_clear)))

/* `given` may be relative if there is only one project, or no project and one share. */
int projects_resolve(const struct policy *policy, const char *state_dir, const char *given,
                     struct project_grant *out, struct error *err);

/* The project that a sandbox gets unasked. Returns NULL if there is none, and then sets `why`,
 * unless the operator gave no --project. */
const char *projects_default(const struct policy *policy, struct error *why);

/* Whether a --project grants nothing, because it is the home directory or above it. */
bool projects_is_too_wide(const char *path);
