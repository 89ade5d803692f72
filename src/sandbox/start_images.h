/* The server's side of Python's start images, which guest/exec/start_image.h explains.
 *
 * Each principal has a directory of them, which its new sandboxes mount read-only. An image is made
 * in an extra sandbox that gets the asker's limits, but none of its files, mounts or variables, and
 * runs no cell. The image is published only after that sandbox's last process has gone. The server
 * never reads one. */
#pragma once

#include "sandbox/core/sandbox.h"

bool start_images_may_use(const struct sandbox *box);

/* The directory for this launch to mount, or NULL if it gets none. The caller frees it. */
char *start_images_directory(const struct sandbox *box);

/* The sandbox has found no image for its Python. One may be made, for the sandboxes after it. */
void start_images_note_miss(struct sandbox *box);

/* A principal's first burst of launches waits briefly for an image, as that is quicker than
 * starting Python in each. If this returns true, it calls launch_start later. */
bool start_images_delay_launch(struct sandbox *box);

/* Removes old images. It blocks. */
void start_images_sweep(const struct store *store);
