/* Reads an inherited descriptor of any kind (pipe, socket, terminal, file) from the loop. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct fd_reader;

struct fd_reader_events {
    /* A length of 0 is the end of input, after which nothing is called. */
    void (*read)(void *ctx, const char *bytes, size_t length);
    /* Optional. The writer has gone while the inlet is paused; input may still be waiting. */
    void (*hung_up)(void *ctx);
};

struct fd_reader *fd_reader_open(uv_loop_t *loop, int fd, const struct fd_reader_events *events,
                                 void *ctx);
void fd_reader_set_paused(struct fd_reader *fd_reader, bool paused);

/* Leaves the descriptor open. Takes NULL. */
void fd_reader_close(struct fd_reader *fd_reader);
