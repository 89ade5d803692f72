/* Has a backend start a sandbox's guest agent, and later destroy it.
 *
 * A launch first checks the image, if the operator has rules for images. If the backend then fails
 * to start a new sandbox, the next enabled backend is tried. Nothing has reached a guest by then,
 * so the queued requests go to whichever backend succeeds. A sandbox has at most one instance at a
 * time: each is destroyed before the next is launched. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Works out the launch spec from the metadata. */
void launch_plan(struct sandbox *box);
void launch_start(struct sandbox *box);

/* Ends the instance. Later, that finishes the stop and launches the successor, if there is one. */
void launch_destroy(struct sandbox *box);
void launch_clear(struct sandbox *box);

/* Writes what the sandbox runs on into `metadata`. Returns whether that needs saving. */
bool launch_update_metadata(const struct sandbox *box, struct sandbox_metadata *metadata);
