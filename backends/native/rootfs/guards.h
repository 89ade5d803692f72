/* Carries out the guards of backends/mounts/. Both return -1 with errno. */
#pragma once

#include "backends/common/mounts/guard.h"

/* Between clone and exec, with the sandbox's root as the working directory. */
int guards_apply(const struct guards *guards);

/* In the server, for a sandbox that is running. It blocks. */
int guards_add(int pidfd, const struct guards *guards);
