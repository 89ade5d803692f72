/* Words what create_sandbox says of a sandbox: what it runs on, its limits, network and mounts, and
 * the repository that was cloned into it. */
#pragma once

#include "api/create.h"
#include "mcp/call.h"

void summary_add_sandbox(struct call *call, const struct sandbox_info *box);
void summary_add_clone(struct call *call, const struct clone_report *clone, bool skipped_files);

/* Lists the host directories that calls may name. */
void summary_add_shares(struct call *call);
