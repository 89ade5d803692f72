/* Puts an unpacked snapshot in the place of the sandbox's files, by renaming.
 *
 * The work folder has the new files in SWAP_NEW, and gets the old ones. While it holds a marker the
 * swap is under way, and whoever finds it so finishes it: the files are all old or all new. */
#pragma once

#include "base/error.h"

#define SWAP_NEW "new"

/* The folders that a snapshot holds. It ends with NULL. */
extern const char *const swap_folders[];

int swap_run(int files, int work, struct error *err);
void swap_resume(int files, int work);
