/* A start image is a memory image of a Python driver that has run no cell. A new sandbox restores
 * one rather than start Python and import the server's --preload. sandbox/start_images.h has the
 * server's side.
 *
 * An image must give the interpreter that an ordinary start would, so it is checked in two ways:
 *
 * - Its name is a hash of what Python starts with: the program and its arguments, the environment,
 *   the user, the limits, and this boot of the host.
 * - It ends with a list of the files that Python opened, listed or looked for, and a hash of what
 * it found. Any install or edit, on the host or in the sandbox, changes that.
 *
 * Without an image that passes, Python starts as usual, and the server is asked for a new one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* Lets the sandbox's first Python use the images in GUEST_START_IMAGES. */
void start_image_enable(const char *preload);

/* The first check. Returns the path of the image for this command, or NULL. The caller frees it. */
char *start_image_take(char *const *argv);

/* The second. Call it just before the restored interpreter's first cell, as earlier calls may have
 * written files. */
bool start_image_verify(const char *path);

/* The rest is for the sandbox that makes an image. */

/* The file name of this command's image. The caller frees it. */
char *start_image_name(char *const *argv, const char *preload);
bool start_image_is_current(const char *name);

/* Records a file as it is now, unless it has been recorded before. */
void start_image_depend_on(const char *path, bool is_listed);

/* Completes the image with those records. Returns -1 with errno. */
int start_image_seal(const char *path);

/* Identifies this build's Python driver. An image holds its code, and imports more of it later. */
uint64_t image_driver_id(void);
