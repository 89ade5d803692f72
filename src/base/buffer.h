/* A growable byte buffer: append at the back, drop from the front. A zeroed struct is an empty
 * buffer. It has no size limit, so code that fills one from a peer must enforce its own. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#include "base/error.h"

struct buffer {
    char *data; /* NULL, or NUL-terminated; `length` excludes the NUL */
    size_t length;
    char *storage;
    size_t capacity;
};

void buffer_append(struct buffer *buffer, const void *bytes, size_t length);
void buffer_puts(struct buffer *buffer, const char *text);
PRINTF_LIKE(2) void buffer_printf(struct buffer *buffer, const char *format, ...);
__attribute__((format(printf, 2, 0))) void buffer_vprintf(struct buffer *buffer, const char *format,
                                                          va_list args);

/* Appends a newline unless the buffer is empty or ends with one. */
void buffer_end_line(struct buffer *buffer);

/* Returns space for `length` more bytes. Call buffer_commit with the number actually written. */
char *buffer_reserve(struct buffer *buffer, size_t length);
void buffer_commit(struct buffer *buffer, size_t length);

/* Moves the first `length` bytes of `from` to the end of `into`. Moving everything into an empty
 * buffer swaps the storage instead of copying. */
void buffer_move(struct buffer *into, struct buffer *from, size_t length);

void buffer_drop(struct buffer *buffer, size_t length);
void buffer_truncate(struct buffer *buffer, size_t length);

/* Returns the contents as a string, never NULL. */
static inline const char *buffer_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

/* Moves the contents out and leaves the buffer empty. */
struct buffer buffer_take(struct buffer *buffer);

/* Frees the contents and leaves the buffer empty. */
void buffer_clear(struct buffer *buffer);
#define auto_buffer __attribute__((cleanup(buffer_clear)))

/* A growable array in a struct buffer. */
#define array_add(array, item) buffer_append(array, &(item), sizeof(item))
#define array_count(array, type) ((array)->length / sizeof(type))
#define array_each(type, item, array)                      \
    for (__typeof__(type) *(item) = (void *)(array)->data; \
         (item) && (const char *)(item) < (array)->data + (array)->length; (item)++)
