/* Looks after a stopped sandbox with a project, for the garbage collector. Only the sandbox's guest
 * can read its files on every backend, so the sandbox is started for a moment.
 *
 * Before such a sandbox expires, its unapplied changes are saved as a patch. If that fails, the
 * sandbox stays. The same visit completes an apply whose helper was killed. */
#pragma once

#include "sandbox/manager.h"

/* Visits the sandboxes in the collector's `projects_due`, one at a time. */
void project_expiry_run(struct manager *manager);
