#include "guest/exec/output/cell_extras.h"

#include "base/text.h"
#include "wire/protocol.h"

#define MAX_PATHS (MAX_PICTURES * MAX_PICTURE_PATH)
/* The length of a result's note about an image, without the path. */
#define BYTES_PER_IMAGE 70

void cell_extras_add_note(struct cell_extras *cell_extras, const char *bytes, size_t length)
{
    buffer_append(&cell_extras->notes, bytes, MIN(length, MAX_NOTES - cell_extras->notes.length));
}

void cell_extras_add_image(struct cell_extras *cell_extras, const char *bytes, size_t length)
{
    if (cell_extras->image_count < MAX_PICTURES)
        buffer_append(&cell_extras->images, bytes,
                      MIN(length, MAX_PATHS - cell_extras->images.length));
    cell_extras->image_count += count_newlines(bytes, length);
}

size_t cell_extras_reserved_bytes(const struct cell_extras *cell_extras)
{
    return cell_extras->notes.length + cell_extras->images.length +
           MIN(cell_extras->image_count, MAX_PICTURES + 2) * BYTES_PER_IMAGE;
}

static json_t *whole_lines(const struct buffer *text)
{
    json_t *lines = json_array();
    const char *start = buffer_text(text);
    for (const char *end; (end = strchr(start, '\n')); start = end + 1)
        json_array_append_new(lines, json_from_bytes(start, (size_t)(end - start)));
    return lines;
}

void cell_extras_take(struct cell_extras *cell_extras, json_t *reply)
{
    if (cell_extras->notes.length > 0)
        json_object_set_new(reply, "notes", whole_lines(&cell_extras->notes));
    if (cell_extras->image_count > 0) {
        json_object_set_new(reply, "pictures", whole_lines(&cell_extras->images));
        json_set_count(reply, "picture_count", cell_extras->image_count);
    }
    cell_extras_clear(cell_extras);
}

bool cell_extras_remove(json_t *reply)
{
    size_t before = json_object_size(reply);
    json_object_del(reply, "findings");
    json_object_del(reply, "notes");
    json_object_del(reply, "pictures");
    json_object_del(reply, "picture_count");
    return json_object_size(reply) < before;
}

void cell_extras_clear(struct cell_extras *cell_extras)
{
    buffer_clear(&cell_extras->notes);
    buffer_clear(&cell_extras->images);
    cell_extras->image_count = 0;
}
