#pragma once

#include <stdbool.h>

/* Deletes an image that the sandbox can do without, to make room on the disk. Returns whether there
 * was one. */
bool checkpoint_evict_image(void);
