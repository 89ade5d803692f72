#include "guest/exec/output/cell_extras.h"

#include "base/text.h"
#include "wire/protocol.h"

#define MAX_PATHS (MAX_PICTURES * MAX_PICTURE_PATH)
/* What a result says of a picture, beside its path. */
#define ROOM_PER_PICTURE 70

void remarks_add_note(struct remarks *remarks, const char *bytes, size_t length)
{
    buffer_append(&remarks->notes, bytes, MIN(length, MAX_NOTES - remarks->notes.length));
}

void remarks_add_picture(struct remarks *remarks, const char *bytes, size_t length)
{
    if (remarks->picture_count < MAX_PICTURES)
        buffer_append(&remarks->pictures, bytes, MIN(length, MAX_PATHS - remarks->pictures.length));
    remarks->picture_count += count_newlines(bytes, length);
}

size_t remarks_room(const struct remarks *remarks)
{
    return remarks->notes.length + remarks->pictures.length +
           MIN(remarks->picture_count, MAX_PICTURES + 2) * ROOM_PER_PICTURE;
}

static json_t *whole_lines(const struct buffer *text)
{
    json_t *lines = json_array();
    const char *start = buffer_text(text);
    for (const char *end; (end = strchr(start, '\n')); start = end + 1)
        json_array_append_new(lines, json_from_bytes(start, (size_t)(end - start)));
    return lines;
}

void remarks_take(struct remarks *remarks, json_t *reply)
{
    if (remarks->notes.length > 0)
        json_object_set_new(reply, "notes", whole_lines(&remarks->notes));
    if (remarks->picture_count > 0) {
        json_object_set_new(reply, "pictures", whole_lines(&remarks->pictures));
        json_set_count(reply, "picture_count", remarks->picture_count);
    }
    remarks_clear(remarks);
}

bool remarks_remove(json_t *reply)
{
    size_t before = json_object_size(reply);
    json_object_del(reply, "findings");
    json_object_del(reply, "notes");
    json_object_del(reply, "pictures");
    json_object_del(reply, "picture_count");
    return json_object_size(reply) < before;
}

void remarks_clear(struct remarks *remarks)
{
    buffer_clear(&remarks->notes);
    buffer_clear(&remarks->pictures);
    remarks->picture_count = 0;
}
