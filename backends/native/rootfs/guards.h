/* Enforces the guards of backends/common/mounts with mounts. Both functions return -1 with
 * errno. */
#pragma once

#include "backends/common/mounts/guard.h"

/* Call this between clone and exec, with the sandbox's root as the working directory. */
int guards_apply(const struct guards *guards);

/* Adds guards to a running sandbox, from the server. This blocks. */
int guards_add(int pidfd, const struct guards *guards);
