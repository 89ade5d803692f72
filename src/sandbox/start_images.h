/* Where Python's start images are kept. guest/exec/start_image.h explains them.
 *
 * Each principal has a directory of them, which its new sandboxes mount read-only. The server never
 * reads one. */
#pragma once

#include "sandbox/core/sandbox.h"

bool start_images_may_use(const struct sandbox *box);

/* The directory for this launch to mount, or NULL if it gets none. The caller frees it. */
char *start_images_directory(const struct sandbox *box);

/* Moves the image that a sandbox has made into the principal's directory, under that sandbox's id.
 * Its own files are deleted when it stops. */
int start_images_stage(const struct sandbox *box, const char *principal);

/* Gives that image the name that sandboxes look for. Call it once its sandbox has stopped, so that
 * nothing can change the image any more. */
void start_images_publish(const struct sandbox *box, const char *principal, const char *name);

/* Removes old images. It blocks. */
void start_images_sweep(const struct store *store);
