#include "api/pictures.h"

#include "api/core/operation_private.h"

#define MAX_BASE64 (PICTURE_BUDGET / 3 * 4 + 4 * MAX_PICTURES)

struct picture_fetch {
    json_t *paths;
    struct buffer base64; /* of one picture after the other */
    api_pictures_cb *done;
    void *ctx;
};

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct picture_fetch *fetch = ctx;
    buffer_append(&fetch->base64, bytes, MIN(length, MAX_BASE64 - fetch->base64.length));
}

static void on_fetched(void *ctx, json_t *report, json_t *clone, const struct error *err)
{
    auto_free struct picture_fetch *fetch = ctx;
    struct picture pictures[MAX_PICTURES];
    size_t count = json_array_size(fetch->paths), offset = 0;
    for (size_t i = 0; i < count; i++) {
        pictures[i].path = json_string_value(json_array_get(fetch->paths, i));
        pictures[i].base64 = buffer_text(&fetch->base64) + offset;
        reply_decode_picture(err ? NULL : report, i, fetch->base64.length - offset,
                             &pictures[i].report);
        offset += pictures[i].report.base64_length;
    }
    fetch->done(fetch->ctx, pictures, count);
    json_decref(fetch->paths);
    buffer_clear(&fetch->base64);
}

void api_fetch_pictures(struct operation *op, const char *const *paths, size_t count,
                        api_pictures_cb *done, void *ctx)
{
    struct picture_fetch *fetch = xmalloc(sizeof *fetch);
    *fetch = (struct picture_fetch){ .paths = json_array(), .done = done, .ctx = ctx };
    count = MIN(count, MAX_PICTURES);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(fetch->paths, json_from_text(paths[i]));
    json_t *job = json_pack("{s:s, s:I}", "kind", "pictures", "count", (json_int_t)count);
    operation_transfer(op,
                       &(struct transfer_spec){ .job = job,
                                                .op = "pictures",
                                                .args = json_pack("{s:O}", "paths", fetch->paths),
                                                .data = on_data,
                                                .done = on_fetched,
                                                .ctx = fetch });
}
