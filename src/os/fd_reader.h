/* Reads an inherited descriptor of any kind (pipe, socket, terminal or file) on the event loop. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct fd_reader;

struct fd_reader_events {
    /* A length of 0 means end of input, and is the last event. */
    void (*read)(void *ctx, const char *bytes, size_t length);
    /* Optional. The writer closed its end while reading was paused. Unread input may remain. */
    void (*hung_up)(void *ctx);
};

struct fd_reader *fd_reader_open(uv_loop_t *loop, int fd, const struct fd_reader_events *events,
                                 void *ctx);
void fd_reader_set_paused(struct fd_reader *reader, bool paused);

/* Frees the reader but leaves the descriptor open. Accepts NULL. */
void fd_reader_close(struct fd_reader *reader);
