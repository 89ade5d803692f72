/* Keeps the files of a sandbox whose backend loses them at a stop (FILES_IN_INSTANCE). They are
 * copied to the state directory when the sandbox stops, and back in when it starts. In case the
 * machine dies first, they are also copied in quiet moments. On other backends, these functions do
 * nothing.
 *
 * A sandbox whose files did not come back in completely is never copied out, since that would
 * replace the only good copy. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Before the launch: locks a sandbox that has run before, until its files are back. */
void file_sync_prepare(struct sandbox *box);

/* After the guest's set-up, even a failed one: copies the files in, and unlocks the sandbox.
 * `system_found` is for saved_system_restore. */
void file_sync_open(struct sandbox *box, void (*system_found)(struct sandbox *box));

/* Ends the processes of a stopping sandbox, copies its files out, and calls `done`. Returns false,
 * and calls nothing, if there is nothing to copy. */
bool file_sync_final(struct sandbox *box, void (*done)(struct sandbox *box));

void file_sync_close(struct sandbox *box);
