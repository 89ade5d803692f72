/* Stops a sandbox. The steps, in order:
 *
 * 1. The reason is logged and saved, so it survives even if the server is killed next.
 * 2. New requests fail with the stop error, and the HOOK_STOPPING hooks run.
 * 3. If the backend does not keep files, they are copied out (SANDBOX_SYNCING).
 * 4. The guest agent gets a moment to end its processes and to answer for them.
 * 5. The stream is closed, and the backend destroys the instance without the guest's help.
 * 6. The directory is released or discarded, and the HOOK_STOPPED hooks run.
 *
 * The struct is freed when the last hold is released after that. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Does nothing if the sandbox is already stopping for a reason at least as severe. */
void sandbox_stop(struct sandbox *box, enum stop_reason reason);

/* A resumable stop of a live sandbox, with `why` as the stop error. */
void sandbox_stop_with_error(struct sandbox *box, const struct error *why);

/* The same at a person's command, after which Python's variables are saved as usual. */
void sandbox_stop_for_user(struct sandbox *box);

/* Skips steps 3 and 4, for when the guest agent is gone, cannot be trusted, or never came. */
void sandbox_abort(struct sandbox *box, const struct error *why);

/* Aborts because of `what` the guest did, such as "sent too much". `err` may be NULL. */
void sandbox_kill_for_violation(struct sandbox *box, const char *what, struct error *err);

/* Step 6. Call it when the backend has destroyed the last instance. */
void sandbox_finish_stop(struct sandbox *box);

/* Whether it is new and was never set up, so that it has no files worth keeping. */
bool sandbox_never_ran(const struct sandbox *box);

/* Fails with `expired` if the metadata says that the sandbox was killed or reached its lifetime. */
int sandbox_check_not_ended(const struct sandbox_metadata *metadata, const char *id,
                            struct error *err);

/* Deletes the files of a sandbox that is not running, wherever its backend has them. `backend` may
 * be NULL. */
void sandbox_discard_files(struct manager *manager, struct sandbox_dir *dir,
                           const struct backend *backend);

/* From now on, a stop waits for the guest agent to save the changes to its system. */
void sandbox_note_writable_system(struct sandbox *box);

/* Gives a guest agent that is stopping the time to save Python's variables, once. */
void sandbox_extend_stop(struct sandbox *box);
