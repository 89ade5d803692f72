/* Makes git work in a mount whose repository is outside it, or says why it cannot. */
#pragma once

#include "sandbox/core/manager_data.h"

/* The callback owns `mounts`. */
typedef void git_mounts_cb(void *ctx, json_t *mounts);

/* Examines the mounts on the thread pool. The result has the same mounts, with a `git_warning` on
 * each in which git will fail, and then the git directories that linked worktrees need. */
void git_mounts_complete(const struct manager *manager, const json_t *mounts, git_mounts_cb *done,
                         void *ctx);
