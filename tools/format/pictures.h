/* Puts files of the sandbox into a result as images. The confined helper decodes them. */
#pragma once

#include "tools/table.h"

/* Gets an entry for each path: its "path", and either its "width", "height", "shown_width",
 * "shown_height" and "mime_type", or the "reason" that completes "It is not shown, as ...". */
typedef void pictures_cb(struct call *call, json_t *entries, void *ctx);

/* `paths` is an array of up to MAX_PICTURES strings. */
void pictures_attach(struct call *call, json_t *paths, pictures_cb *done, void *ctx);

/* Appends "800x600", and what it was scaled to, if it was. */
void pictures_describe_size(const json_t *entry, struct buffer *into);
