/* Starts the helper's work on a sandbox's project. helper/project/project.h explains that work. */
#pragma once

#include "policy/projects.h"
#include "sandbox/files/transfer.h"

/* A transfer for an action of the helper. The caller adds to the job, and sets the callbacks. */
struct transfer_spec project_transfer(const struct sandbox *box, const char *action);

/* Copies a project into a new sandbox that is being filled, and ends the filling. The outcome
 * becomes a notice. If the project was not asked for, then one that cannot be copied leaves the
 * sandbox empty, and is no failure. */
void project_fill(struct sandbox *box, const struct project_grant *grant, bool was_asked);

/* For a new sandbox that names no project. Returns true with the server's own project, if there is
 * one. Otherwise `why` may get the reason, for project_note_missing. */
bool project_choose_default(const struct manager *manager, struct project_grant *out,
                            struct error *why);
void project_note_missing(struct sandbox *box, const struct error *why);
