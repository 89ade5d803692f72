/* Stops a sandbox when it has been idle for its timeout, or has reached --max-lifetime.
 *
 * The server sees calls, jobs with a time limit, and traffic to exposed ports. It cannot see
 * whether a background process is working, so before stopping a sandbox it asks the guest agent how
 * long the processes have been quiet. A guest that lies gains only what a busy loop would. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Restarts the idle timeout. Call it also when `timed_jobs`, `holds` or `paused` has changed. */
void sandbox_note_activity(struct sandbox *box);

/* Whether a call or a job with a time limit is under way. */
bool sandbox_is_busy(const struct sandbox *box);

uint64_t sandbox_idle_timeout_ms(const struct sandbox *box);

/* The guest agent's answer. */
void idle_on_activity(struct sandbox *box, const json_t *event);
