/* A second wall behind the mounts: nothing outside the new root can be opened, whatever leads
 * there, and only the sandbox's own folders can be changed. */
#pragma once

#include "backends/native/layout.h"

/* 0 if the kernel has none, or only the first, which refuses every rename between folders. */
int landlock_usable_version(void);

/* Call it inside the new root. Safe between clone and exec. Returns -1 and sets errno. */
int landlock_confine(int version, const struct layout *layout);
