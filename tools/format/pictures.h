/* Puts pictures into a result. */
#pragma once

#include "api/pictures.h"
#include "mcp/call.h"

/* Adds the image to the result's content, if it can be shown, and appends its size, such as
 * "4000x3000, scaled to 2000x1500". Returns its structured entry. */
json_t *picture_show(struct call *call, const struct picture *picture, struct buffer *size);
