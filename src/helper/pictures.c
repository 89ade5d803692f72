/* The job that fits a sandbox's images into one result. */
#include <endian.h>
#include <stdio.h>

#include "helper/imaging/fit.h"
#include "helper/jobs.h"
#include "wire/helper_control.h"
#include "wire/protocol.h"

#define MAX_HELD (2 * MAX_PICTURE_FILE)

static void receive_files(struct buffer *files, size_t count)
{
    FILE *in = fdopen(HELPER_TUNNEL_FD, "rb");
    uint32_t announced;
    for (size_t i = 0, held = 0; in && i < count && fread(&announced, 4, 1, in) == 1; i++) {
        size_t length = be32toh(announced);
        held += length;
        if (held > MAX_HELD || fread(buffer_reserve(&files[i], length), 1, length, in) < length)
            return;
        buffer_commit(&files[i], length);
    }
}

/* Returns the first file's share of the budget: an equal part, plus a part of what smaller files
 * leave unused. */
static size_t share_of_first(const struct buffer *files, size_t count, size_t budget)
{
    size_t share = budget / count;
    for (size_t round = 1; round < count; round++) {
        size_t left = budget, takers = 1;
        for (size_t i = 1; i < count; i++) {
            if (files[i].length <= share)
                left -= files[i].length;
            else
                takers++;
        }
        share = left / takers;
    }
    return share;
}

static json_t *fit_one(const struct buffer *file, size_t share, size_t *budget)
{
    struct fitted fitted;
    struct error err;
    if (picture_fit(file, share, &fitted, &err) < 0)
        return json_pack("{s:o}", "reason", json_from_text(err.message));

    auto_buffer struct buffer bytes = fitted.bytes;
    *budget -= bytes.length;
    json_t *entry = json_object();
    json_set_count(entry, "characters", helper_control_send_data(&bytes));
    json_set_count(entry, "format", fitted.format);
    json_set_count(entry, "width", fitted.original.width);
    json_set_count(entry, "height", fitted.original.height);
    json_set_count(entry, "shown_width", fitted.extent.width);
    json_set_count(entry, "shown_height", fitted.extent.height);
    return entry;
}

json_t *pictures_fit_all(size_t count)
{
    struct buffer files[MAX_PICTURES] = { 0 };
    count = MIN(count, MAX_PICTURES);
    receive_files(files, count);

    json_t *entries = json_array();
    size_t budget = PICTURE_BUDGET;
    for (size_t i = 0; i < count; i++) {
        size_t share = share_of_first(files + i, count - i, budget);
        json_array_append_new(entries, fit_one(&files[i], share, &budget));
        buffer_clear(&files[i]);
    }
    return json_pack("{s:{s:o}}", "written", "pictures", entries);
}
