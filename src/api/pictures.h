/* Fetches image files from a sandbox, scaled to fit one answer. The confined helper decodes them.
 */
#pragma once

#include "api/core/operation.h"

struct picture {
    const char *path;
    struct picture_report report;
    const char *base64; /* report.base64_length characters, with no NUL after them */
};

/* It cannot fail: each picture that is missing has a reason. */
typedef void api_pictures_cb(void *ctx, const struct picture *pictures, size_t count);

/* Takes up to MAX_PICTURES paths. */
void api_fetch_pictures(struct operation *op, const char *const *paths, size_t count,
                        api_pictures_cb *done, void *ctx);
