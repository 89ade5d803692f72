#include "tools/format/pictures.h"

#include <inttypes.h>

#include "wire/picture_format.h"

#define MAX_DATA (PICTURE_BUDGET / 3 * 4 + 4 * MAX_PICTURES)

struct fetch {
    struct call *call;
    json_t *paths;
    struct buffer data; /* the base64 of one after the other */
    pictures_cb *done;
    void *ctx;
};

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct fetch *fetch = ctx;
    buffer_append(&fetch->data, bytes, MIN(length, MAX_DATA - fetch->data.length));
}

static json_t *take_picture(struct fetch *fetch, const json_t *report)
{
    static const char *const sizes[] = { "width", "height", "shown_width", "shown_height" };
    size_t length = json_get_count(report, "characters", 0);
    size_t format = json_get_count(report, "format", PICTURE_NONE);
    if (format == PICTURE_NONE || format >= PICTURE_FORMATS || length > fetch->data.length)
        return json_pack("{s:s}", "reason",
                         json_get_string(report, "reason", "it could not be fetched and decoded"));

    struct call *call = fetch->call;
    call->images = call->images ?: json_array();
    json_array_append_new(call->images,
                          json_pack("{s:o, s:s}", "data", json_from_bytes(fetch->data.data, length),
                                    "mimeType", picture_mime_types[format]));
    buffer_drop(&fetch->data, length);

    json_t *entry = json_pack("{s:s}", "mime_type", picture_mime_types[format]);
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
        json_set_count(entry, sizes[i], json_get_count(report, sizes[i], 0));
    return entry;
}

static void on_fitted(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    auto_free struct fetch *fetch = ctx;
    json_auto_t *entries = json_array();
    const json_t *reports = err ? NULL : json_object_get(written, "pictures");
    for (size_t i = 0; i < json_array_size(fetch->paths); i++) {
        json_t *entry = take_picture(fetch, json_array_get(reports, i));
        json_object_set(entry, "path", json_array_get(fetch->paths, i));
        json_array_append_new(entries, entry);
    }
    json_decref(fetch->paths);
    buffer_clear(&fetch->data);
    fetch->done(fetch->call, entries, fetch->ctx);
}

void pictures_attach(struct call *call, json_t *paths, pictures_cb *done, void *ctx)
{
    struct fetch *fetch = xmalloc(sizeof *fetch);
    *fetch = (struct fetch){ call, json_incref(paths), { 0 }, done, ctx };
    task_transfer(
        call, &(struct transfer_spec){ .job = json_pack("{s:s, s:I}", "kind", "pictures", "count",
                                                        (json_int_t)json_array_size(paths)),
                                       .op = "pictures",
                                       .args = json_pack("{s:O}", "paths", paths),
                                       .data = on_data,
                                       .done = on_fitted,
                                       .ctx = fetch });
}

void pictures_describe_size(const json_t *entry, struct buffer *into)
{
    uint64_t width = json_get_count(entry, "width", 0), height = json_get_count(entry, "height", 0);
    uint64_t shown_width = json_get_count(entry, "shown_width", 0);
    uint64_t shown_height = json_get_count(entry, "shown_height", 0);
    buffer_printf(into, "%" PRIu64 "x%" PRIu64, width, height);
    if (shown_width != width || shown_height != height)
        buffer_printf(into, ", scaled to %" PRIu64 "x%" PRIu64, shown_width, shown_height);
}
