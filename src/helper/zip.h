/* Turns a directory into a zip file, which any desktop can open after a download. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Loads libarchive and a UTF-8 locale. Call it before the process is confined. */
int zip_init(struct error *err);

/* Moves the directory `name` in `dir` into the new file `zip_name` beside it. Each file is deleted
 * once it is added, so the two together need little more room than the directory did. */
int zip_directory(int dir, const char *name, const char *zip_name, bool (*is_cancelled)(void),
                  struct error *err);
