/* An engine follows links in the path where it mounts a host folder, and code or an image can have
 * left one there. The folder would then lie bare beside the guards of its .git, or in /etc. */
#pragma once

#include <stdbool.h>

/* Whether the mount for this path has landed there. Ask before anything else runs. */
bool placement_is_right(const char *path);
