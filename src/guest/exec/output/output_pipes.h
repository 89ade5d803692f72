/* The stdout and stderr pipes of an interpreter.
 *
 * A tap is read for as long as any process holds it, so a server that outlives its cell never
 * blocks or gets SIGPIPE. What arrives while no job listens is kept as "earlier" output. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/ioctl.h>

#include "base/json.h"

struct output_pipes;

typedef void output_pipes_listener(void *ctx, unsigned kind, const char *bytes, size_t length);

/* The caller holds the new tap, and closes the two write ends. NULL with errno on failure. */
struct output_pipes *output_pipes_open(int *stdout_end, int *stderr_end);

/* The same on a terminal, which carries both streams. The caller closes its two ends. With a
 * person's `screen` it has that size, and a line ends in CR LF. */
struct output_pipes *output_pipes_open_terminal(const struct winsize *window, int *keyboard_end,
                                                int *program_end);

struct output_pipes *output_pipes_hold(struct output_pipes *pipes);
void output_pipes_release(struct output_pipes *pipes);

/* What is in the pipes now still goes to the old listener. NULL is no listener. */
void output_pipes_listen(struct output_pipes *pipes, output_pipes_listener *listener, void *ctx);

/* Passes on what is in the pipes now, and no more than that. */
void output_pipes_drain(struct output_pipes *pipes);

void output_pipes_set_paused(struct output_pipes *pipes, bool paused);

/* Moves the earlier output to `pieces`, within `room` bytes. If some of it is left out, returns an
 * object that describes its log. */
json_t *output_pipes_take_earlier(size_t budget, struct buffer *chunks);
