/* Reads an inherited descriptor of any kind (pipe, socket, terminal, file) from the loop. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct inlet;

struct inlet_events {
    /* A length of 0 is the end of input, after which nothing is called. */
    void (*read)(void *ctx, const char *bytes, size_t length);
    /* Optional. The writer has gone while the inlet is paused; input may still be waiting. */
    void (*hung_up)(void *ctx);
};

struct inlet *inlet_open(uv_loop_t *loop, int fd, const struct inlet_events *events, void *ctx);
void inlet_set_paused(struct inlet *inlet, bool paused);

/* Leaves the descriptor open. Takes NULL. */
void inlet_close(struct inlet *inlet);
