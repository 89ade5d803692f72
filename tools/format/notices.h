/* Words an operation's notices (api/core/notices.h) as notes and structured fields of its result.
 */
#pragma once

#include "api/core/notices.h"
#include "mcp/call.h"

#define NETWORK_ONLY_NAMES \
    "Programs that ignore $https_proxy reach allowed hosts by name only here, not by address."
#define NETWORK_UNCONFINED                                                                     \
    "Warning: its code or image has a network device, which only the cluster's NetworkPolicy " \
    "closes, if the cluster enforces that."

void notice_add_attachment(struct call *call, const struct attach_notices *notices,
                           bool names_sandbox);
void notice_add_all(struct call *call, const struct notices *notices);

/* Explains the errors that git prints when it runs into the guards of a writable mount. */
void notice_explain_git_errors(struct call *call, const struct buffer *output);

/* Names the backend, those that were skipped, and any isolation that is weaker than usual. */
void notice_add_launch(struct call *call, const struct launch_info *launch);

/* The first line of a restore's result. The caller frees it. */
char *notice_describe_restore(const char *snapshot, enum rollback_outcome outcome);
