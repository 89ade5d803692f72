/* The stdin of a job that has a process of its own: a pipe or a terminal, written without
 * blocking. */
#pragma once

#include "base/buffer.h"
#include "guest/core/loop.h"

struct stdin_pipe {
    struct watch watch;
    struct buffer waiting;
    bool ending;
    bool is_typed; /* writes are translated to key presses */

    /* Optional. Called once, when all input has been written or the pipe has closed. */
    void (*emptied)(void *ctx);
    void *ctx;
};

void stdin_pipe_init(struct stdin_pipe *stdin_pipe);

/* Returns the read end, or -1 with errno. */
int stdin_pipe_open(struct stdin_pipe *stdin_pipe);

/* Uses a terminal's master side instead of a pipe. Writes are then translated to key presses,
 * unless `gets_keys` says that they come from a real keyboard already. */
void stdin_pipe_use_terminal(struct stdin_pipe *stdin_pipe, int keyboard, bool gets_keys);

/* With `last`, the reader gets end-of-file after these bytes. */
int stdin_pipe_write(struct stdin_pipe *stdin_pipe, const struct buffer *bytes, bool last,
                     struct error *err);

void stdin_pipe_close(struct stdin_pipe *stdin_pipe);
