#include "wire/protocol.h"

#include <endian.h>
#include <string.h>

const char *const limit_names[LIMIT_KINDS] = { "memory",    "memory_folders", "pids",
                                               "leftovers", "disk",           "open_files" };

void chunk_append(struct buffer *into, unsigned kind, const char *bytes, size_t length)
{
    char header[CHUNK_HEADER_SIZE] = { (char)kind };
    uint32_t size = htobe32((uint32_t)length);
    memcpy(header + 1, &size, sizeof size);
    buffer_append(into, header, sizeof header);
    buffer_append(into, bytes, length);
}

bool chunk_next(const struct buffer *chunks, size_t *offset, struct chunk *chunk)
{
    size_t left = chunks->length - *offset;
    if (left < CHUNK_HEADER_SIZE)
        return false;
    const char *header = chunks->data + *offset;
    uint32_t size;
    memcpy(&size, header + 1, sizeof size);
    if (be32toh(size) > left - CHUNK_HEADER_SIZE)
        return false;

    *chunk = (struct chunk){ (unsigned char)header[0], header + CHUNK_HEADER_SIZE, be32toh(size) };
    *offset += CHUNK_HEADER_SIZE + chunk->length;
    return true;
}

void protocol_send_event(struct mux *mux, json_t *event)
{
    auto_buffer struct buffer message = { 0 };
    json_append_dump(&message, event);
    mux_send_oob(mux, message.data, message.length);
    json_decref(event);
}
