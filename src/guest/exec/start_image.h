/* A start image is a memory image of a Python driver that has run no cell. A new sandbox restores
 * one rather than start Python and import the server's --preload. sandbox/start_images.c has the
 * server's side.
 *
 * An image must give the interpreter that an ordinary start would, so it is checked in two ways:
 *
 * - Its name is a hash of what Python starts with: the program and its arguments, the environment,
 *   the user, the limits, and this boot of the host.
 * - It ends with a list of the files that Python has loaded or looked for, and a hash of their
 *   status. Any install or edit, on the host or in the sandbox, changes that.
 *
 * Without an image that passes, Python starts as usual, and the server is asked for a new one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "base/buffer.h"
#include "base/memory.h"

#define MAX_START_PATHS (4 * MIB) /* the size of that list */

/* Lets the sandbox's first Python use the images in GUEST_START_IMAGES. */
void start_image_enable(const char *preload);

/* Returns the path of the image for this command, or NULL. The caller frees it. */
char *start_image_take(char *const *argv);

/* The second check. It takes about as long as the restore, so call it once that is under way. */
bool start_image_verify(const char *path);

/* The rest is for the sandbox that makes an image. */

/* The file name of this command's image. The caller frees it. */
char *start_image_name(char *const *argv, const char *preload);
bool start_image_is_current(const char *name);

/* Completes the image with `paths`, each of which ends in a NUL. Fails with ESTALE if one of those
 * files has changed since `began`, as Python may then have loaded its earlier version. */
int start_image_seal(const char *path, const struct buffer *paths, struct timespec began);

/* Identifies this build's Python driver. An image holds its code, and imports more of it later. */
uint64_t image_driver_id(void);
