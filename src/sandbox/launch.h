/* Has a back end start a sandbox's agent. If that fails for a new one, the next is tried. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Works out the spec from the record. */
void launch_plan(struct sandbox *box);
void launch_start(struct sandbox *box);
void launch_clear(struct sandbox *box);

/* Writes into a record what the sandbox runs on. Returns whether that was news. */
bool launch_describe(const struct sandbox *box, json_t *record);

/* For a call that waits for the launch. Unwatching twice is harmless. */
void launch_watch(struct sandbox *box, struct launch_watcher *watcher,
                  void (*progress)(struct launch_watcher *, const char *line));
void launch_unwatch(struct launch_watcher *watcher);
