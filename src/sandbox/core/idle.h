/* Stops a sandbox when it has been idle for its timeout, or has reached --max-lifetime.
 *
 * The server sees calls, jobs with a time limit, and traffic to exposed ports. It cannot see
 * whether a background process is working, so before stopping a sandbox it asks the guest agent how
 * long the processes have been quiet. A guest that lies gains only what a busy loop would. */
#pragma once

#include "sandbox/core/sandbox.h"

/* While a sandbox is held, it is not idle, and its struct is not freed. */
void sandbox_hold(struct sandbox *box);
void sandbox_release(struct sandbox *box);

/* Restarts the idle timeout. Call it also when `timed_jobs` or the state has changed. */
void sandbox_note_activity(struct sandbox *box);

/* Whether a call or a job with a time limit is under way. */
bool sandbox_is_busy(const struct sandbox *box);

uint64_t sandbox_idle_ms(const struct sandbox *box); /* 0 while it is busy */
uint64_t sandbox_idle_timeout_ms(const struct sandbox *box);

/* Takes the guest agent's answer: how long its processes have been quiet. */
void idle_on_activity(struct sandbox *box, uint64_t quiet_ms);
