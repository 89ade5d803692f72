/* Feeds a pipe without blocking: the stdin of a job that has a process of its own. */
#pragma once

#include "base/buffer.h"
#include "guest/core/loop.h"

struct inbox {
    struct watch watch;
    struct buffer waiting;
    bool ending;
    bool is_typed; /* what is written becomes keys for a terminal */

    /* Optional. Called once, when nothing is waiting any more or the pipe has closed. */
    void (*emptied)(void *ctx);
    void *ctx;
};

void inbox_init(struct inbox *inbox);

/* Returns the read end, or -1 with errno. */
int inbox_open(struct inbox *inbox);

/* Takes a terminal's end in place of a pipe. What is written is then typed, or with `gets_keys`
 * passed on unchanged, as it comes from a real keyboard. */
void inbox_use_terminal(struct inbox *inbox, int keyboard, bool gets_keys);

/* With `last`, the reader gets end-of-file after these bytes. */
int inbox_write(struct inbox *inbox, const struct buffer *bytes, bool last, struct error *err);

void inbox_close(struct inbox *inbox);
