#include "base/buffer.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

/* A drained buffer larger than this is freed, so that one burst does not pin memory for good. */
#define IDLE_CAPACITY (256 * KIB)

char *buffer_reserve(struct buffer *buffer, size_t length)
{
    size_t dropped = buffer->data ? (size_t)(buffer->data - buffer->storage) : 0;
    size_t needed = buffer->length + length + 1;

    if (buffer->data && dropped + needed <= buffer->capacity)
        return buffer->data + buffer->length;

    /* Compact only after dropping at least as much as remains. With doubling, that keeps appends
     * amortized O(1). */
    if (dropped > 0 && dropped >= buffer->length) {
        memmove(buffer->storage, buffer->data, buffer->length);
        dropped = 0;
    }
    if (!buffer->storage || dropped + needed > buffer->capacity) {
        buffer->capacity = MAX(dropped + needed, MAX(2 * buffer->capacity, 128));
        buffer->storage = xrealloc(buffer->storage, buffer->capacity);
    }
    buffer->data = buffer->storage + dropped;
    buffer->data[buffer->length] = '\0';
    return buffer->data + buffer->length;
}

void buffer_commit(struct buffer *buffer, size_t length)
{
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t length)
{
    if (length == 0)
        return;
    memcpy(buffer_reserve(buffer, length), bytes, length);
    buffer_commit(buffer, length);
}

void buffer_puts(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    char brief[256];
    int length = vsnprintf(brief, sizeof brief, format, args);
    if (length > 0 && (size_t)length < sizeof brief) {
        buffer_append(buffer, brief, (size_t)length);
    } else if (length > 0) {
        vsnprintf(buffer_reserve(buffer, (size_t)length), (size_t)length + 1, format, again);
        buffer_commit(buffer, (size_t)length);
    }
    va_end(again);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buffer_vprintf(buffer, format, args);
    va_end(args);
}

void buffer_end_line(struct buffer *buffer)
{
    if (buffer->length > 0 && buffer->data[buffer->length - 1] != '\n')
        buffer_puts(buffer, "\n");
}

void buffer_drop(struct buffer *buffer, size_t length)
{
    if (length == 0)
        return;
    buffer->data += length;
    buffer->length -= length;
    if (buffer->length == 0 && buffer->capacity > IDLE_CAPACITY)
        buffer_clear(buffer);
}

void buffer_move(struct buffer *into, struct buffer *from, size_t length)
{
    if (length > 0 && length == from->length && into->length == 0) {
        struct buffer empty = *into;
        *into = *from;
        *from = empty;
        return;
    }
    buffer_append(into, from->data, length);
    buffer_drop(from, length);
}

void buffer_truncate(struct buffer *buffer, size_t length)
{
    if (length >= buffer->length)
        return;
    buffer->length = length;
    buffer->data[length] = '\0';
}

struct buffer buffer_take(struct buffer *buffer)
{
    struct buffer taken = *buffer;
    *buffer = (struct buffer){ 0 };
    return taken;
}

void buffer_clear(struct buffer *buffer)
{
    free(buffer->storage);
    *buffer = (struct buffer){ 0 };
}
