/* Keeps Python's variables across a stop of the sandbox.
 *
 * As the guest agent shuts down, for whatever reason, it has Python write an image into the logs
 * directory. The next run of the sandbox restores that image when a request first needs Python, so
 * a sandbox that is restarted only for its files does not pay. The image is deleted before any cell
 * runs, so it can never be older than the last cell.
 *
 * From its first use of Python, the guest agent holds a shared flock on the logs directory. If its
 * server is killed, the next server waits for that lock before it launches the sandbox again. */
#pragma once

#include "guest/core/request.h"

/* Whether the last stop left an image that has not been used yet. */
bool saved_variables_exist(void);

/* Whether the request must wait for the variables. Begins to restore them if so. */
bool saved_variables_delay(const struct request *request);

/* For when something else has replaced the variables. */
void saved_variables_discard(void);

/* Deletes an unused image to make room on the disk. Returns whether there was one. */
bool saved_variables_evict(void);

/* The sandbox is being killed, so the next call saves nothing. */
void saved_variables_disable(void);

/* Kills every process but the interpreter, and blocks for up to SAVE_VARIABLES_MS, not counting up
 * to STOP_QUEUED_MS of waiting for a CPU. */
void saved_variables_save(void);
