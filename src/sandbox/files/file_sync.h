/* Stowing keeps the files of a sandbox whose back end cannot. They are copied to the state folder
 * when it stops, and in quiet moments in case it never gets to, and back when it starts. */
#pragma once

#include "sandbox/core/sandbox.h"

#define STOW_TIMEOUT_MS 600000

/* Once the agent is set up, or has failed. For one that has run before, it ends the filling. */
void stow_open(struct sandbox *box);

/* For one that is stopping: ends its processes, copies its files, and calls `done`. False if there
 * is nothing to do. */
bool stow_for_last_time(struct sandbox *box, void (*done)(struct sandbox *box));

void stow_close(struct sandbox *box);
