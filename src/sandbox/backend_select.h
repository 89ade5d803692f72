/* Chooses which of the operator's backends a new sandbox goes to: the first in --backend that suits
 * its settings and has not just failed. */
#pragma once

#include "sandbox/core/sandbox_private.h"

/* Fails unless the backend of this name is enabled, and meets --min-isolation. */
const struct backend *backend_select_named(const struct manager *manager, const char *name,
                                           struct error *err);

/* Returns the first backend that has not been tried and that can provide the image, GPU and mounts
 * of `settings`. If there is none, `err` lists why each was skipped. After a failed launch, pass
 * that failure in `err`. */
const struct backend *backend_select_next(struct backend_choice *choice, struct manager *manager,
                                          const struct sandbox_metadata *settings,
                                          struct error *err);

/* Records how a launch went. `err` is NULL for success. */
void backend_select_note_launch(struct backend_choice *choice, struct manager *manager,
                                const struct launch_spec *spec, const struct error *err);

void backend_choice_clear(struct backend_choice *choice);
#define auto_backend_choice __attribute__((cleanup(backend_choice_clear)))
