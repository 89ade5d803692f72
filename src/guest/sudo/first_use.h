/* Gives code `sudo`, without a setuid program.
 *
 * Every sandbox has only a script, drivers/sudo/wrapper.sh, under the names sudo, apt-get and so
 * on. Its first use writes to a FIFO, and waits for the file `ready`. The guest agent then:
 *
 * 1. has the system directories made writable, and records any failure in the file `error`;
 * 2. copies its own executable to the file `agent`, which is the real sudo (command.h);
 * 3. where the sandbox has more than one id, starts to serve real_root.h.
 *
 * So a sandbox that never installs anything pays for none of this. */
#pragma once

#include "base/json.h"

/* Below the runtime directory. The first comes before the system's programs in PATH. */
#define SUDO_WRAPPERS "sbin"
#define SUDO_FILES "sudo"

void sudo_start(void);

/* Step 1 is a request to the server, unless `prepare` replaces it. That must lead to one call of
 * sudo_on_prepared, with NULL or a sentence that has the cause and the remedy. */
void sudo_set_preparation(void (*prepare)(void));
void sudo_on_prepared(const char *error);
