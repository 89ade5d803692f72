/* The helper's job of fitting a sandbox's pictures into one result. */
#pragma once

#include "base/json.h"

/* Reads `count` files from the tunnel, sends each as `data` messages of base64, and returns the
 * report. Its "pictures" have a format, the sizes and the number of characters, or a reason. */
json_t *pictures_fit_all(size_t count);
