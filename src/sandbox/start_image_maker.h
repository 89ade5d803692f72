/* Has Python's start images made (start_images.h), one at a time.
 *
 * That takes an extra sandbox. It gets the limits of the sandbox that wanted the image, but none of
 * its files, mounts or variables, and it runs no cell. */
#pragma once

#include "sandbox/core/sandbox.h"

/* The sandbox has found no image for its Python. One may be made, for the sandboxes after it. */
void maker_note_miss(struct sandbox *box);

/* Calls launch_start for a new sandbox. A principal's first burst waits briefly for an image, as
 * that is quicker than starting Python in each. */
void maker_launch_when_ready(struct sandbox *box);
