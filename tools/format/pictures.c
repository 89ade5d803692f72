#include "tools/format/pictures.h"

#include <inttypes.h>

json_t *picture_show(struct call *call, const struct picture *picture, struct buffer *size)
{
    const struct picture_report *report = &picture->report;
    if (report->reason)
        return json_pack("{s:s, s:s}", "reason", report->reason, "path", picture->path);

    const char *type = picture_mime_types[report->format];
    call->images = call->images ?: json_array();
    json_array_append_new(call->images,
                          json_pack("{s:o, s:s}", "data",
                                    json_from_bytes(picture->base64, report->base64_length),
                                    "mimeType", type));

    buffer_printf(size, "%" PRIu64 "x%" PRIu64, report->width, report->height);
    if (report->shown_width != report->width || report->shown_height != report->height)
        buffer_printf(size, ", scaled to %" PRIu64 "x%" PRIu64, report->shown_width,
                      report->shown_height);

    json_t *entry = json_pack("{s:s, s:s}", "mime_type", type, "path", picture->path);
    json_set_count(entry, "width", report->width);
    json_set_count(entry, "height", report->height);
    json_set_count(entry, "shown_width", report->shown_width);
    json_set_count(entry, "shown_height", report->shown_height);
    return entry;
}
