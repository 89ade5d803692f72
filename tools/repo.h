/* The part of create_sandbox that clones `repo`. */
#pragma once

#include "tools/table.h"

/* Refuses what can be refused before there is a sandbox. Returns the helper's job. */
json_t *repo_check(const struct call *call, struct error *err);

/* Takes the job. Other calls to the call's sandbox wait for it, and if it fails nothing of the
 * sandbox is kept. `done` gets the call. */
void repo_clone(struct call *call, json_t *job, ready_cb *done);
