/* Where the system is thrown away at each stop, the guest agent keeps code's changes to it among
 * the sandbox's files (guest/system/writable_system.c). They must be back before any code runs. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Has the changes restored, and notes for the next result what could not be. Calls wait meanwhile.
 * Calls `found` if there were any. */
void saved_system_restore(struct sandbox *box, void (*found)(struct sandbox *box));

/* Has the backend make the system writable, tells the guest, and runs HOOK_SYSTEM_PREPARED. */
void sandbox_prepare_system(struct sandbox *box);
