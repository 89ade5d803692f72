#pragma once

#include "base/json.h"

/* Reads `count` images from the tunnel, fits them into one result, and sends each as `data`
 * messages of base64. Each entry in the report's "pictures" has the format, the sizes and the
 * length of the base64, or else a "reason". */
json_t *pictures_fit_all(size_t count);
