#include "wire/protocol.h"

#include <endian.h>
#include <string.h>

const char *const limit_names[LIMIT_KINDS] = { "memory",    "memory_folders", "pids",
                                               "leftovers", "disk",           "open_files" };

void piece_append(struct buffer *into, unsigned kind, const char *bytes, size_t length)
{
    char header[PIECE_HEADER_SIZE] = { (char)kind };
    uint32_t size = htobe32((uint32_t)length);
    memcpy(header + 1, &size, sizeof size);
    buffer_append(into, header, sizeof header);
    buffer_append(into, bytes, length);
}

bool piece_next(const struct buffer *pieces, size_t *offset, struct piece *piece)
{
    size_t left = pieces->length - *offset;
    if (left < PIECE_HEADER_SIZE)
        return false;
    const char *header = pieces->data + *offset;
    uint32_t size;
    memcpy(&size, header + 1, sizeof size);
    if (be32toh(size) > left - PIECE_HEADER_SIZE)
        return false;

    *piece = (struct piece){ (unsigned char)header[0], header + PIECE_HEADER_SIZE, be32toh(size) };
    *offset += PIECE_HEADER_SIZE + piece->length;
    return true;
}

void protocol_send_event(struct link *link, json_t *event)
{
    auto_buffer struct buffer note = { 0 };
    json_append_dump(&note, event);
    link_note(link, note.data, note.length);
    json_decref(event);
}
