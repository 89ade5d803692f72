/* Feeds a pipe without blocking: the stdin of a job that has a process of its own. */
#pragma once

#include "base/buffer.h"
#include "guest/core/loop.h"

struct stdin_pipe {
    struct watch watch;
    struct buffer waiting;
    bool ending;
    bool is_typed; /* what is written becomes keys for a terminal */

    /* Optional. Called once, when nothing is waiting any more or the pipe has closed. */
    void (*emptied)(void *ctx);
    void *ctx;
};

void stdin_pipe_init(struct stdin_pipe *stdin_pipe);

/* Returns the read end, or -1 with errno. */
int stdin_pipe_open(struct stdin_pipe *stdin_pipe);

/* Takes a terminal's end in place of a pipe. What is written is then typed, or with `gets_keys`
 * passed on unchanged, as it comes from a real keyboard. */
void stdin_pipe_use_terminal(struct stdin_pipe *stdin_pipe, int keyboard, bool gets_keys);

/* With `last`, the reader gets end-of-file after these bytes. */
int stdin_pipe_write(struct stdin_pipe *stdin_pipe, const struct buffer *bytes, bool last,
                     struct error *err);

void stdin_pipe_close(struct stdin_pipe *stdin_pipe);
