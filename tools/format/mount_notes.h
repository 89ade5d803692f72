/* What a result says of git repositories that have appeared in writable mounts, and of git
 * commands that their protection refused. */
#pragma once

#include "tools/context.h"

/* For a call that has its sandbox: delays its answer until the mounts have been searched. */
void mount_notes_attach(struct call *call);
