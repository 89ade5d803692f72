/* What the sandbox's own git repository says. Code there can forge all of it, so it serves only to
 * catch accidents, and never decides what a diff shows. */
#pragma once

#include "helper/project/project.h"

bool sandbox_git_has_stash(struct project *project);

/* Whether git has found this file to hold the blob, or has written the blob to it, since the
 * project was copied. */
bool sandbox_git_has_checked_out(struct project *project, const char *path, const git_oid *blob);

/* Runs one of the guest's GIT_* commands, and passes its output to `sink`. */
int sandbox_git_run(struct project *project, const char *command, worktree_sink *sink, void *ctx);

/* Puts in the report the branches and the stash that have new commits which HEAD lacks, since no
 * diff shows those. With the job's `keeps_bundle`, it also saves them as PROJECT_BUNDLE. */
int sandbox_git_report_other_work(struct project *project);
