/* The stdout and stderr pipes of an interpreter.
 *
 * The pipes are read for as long as any process has them open, so a server that outlives its cell
 * never blocks or gets SIGPIPE. What arrives while no job listens is kept as "earlier" output. The
 * struct is freed once it has no holder and both pipes have ended. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/ioctl.h>

#include "base/json.h"

struct output_pipes;

typedef void output_pipes_listener(void *ctx, unsigned kind, const char *bytes, size_t length);

/* The caller becomes the first holder, and closes the two write ends. NULL with errno on
 * failure. */
struct output_pipes *output_pipes_open(int *stdout_end, int *stderr_end);

/* As output_pipes_open, but one terminal carries both streams. The caller closes the two ends. If
 * `window` is set, the terminal is a person's: it has that size, and lines end in CR LF. */
struct output_pipes *output_pipes_open_terminal(const struct winsize *window, int *keyboard_end,
                                                int *program_end);

struct output_pipes *output_pipes_hold(struct output_pipes *pipes);
void output_pipes_release(struct output_pipes *pipes);

/* Changes the listener, which may be NULL. What is in the pipes already goes to the old one. */
void output_pipes_listen(struct output_pipes *pipes, output_pipes_listener *listener, void *ctx);

/* Reads only what is in the pipes already, so that a busy writer cannot block the loop. */
void output_pipes_drain(struct output_pipes *pipes);

void output_pipes_set_paused(struct output_pipes *pipes, bool paused);
bool output_pipes_are_paused(const struct output_pipes *pipes);

/* Whether some process still has either pipe open. */
bool output_pipes_have_writers(const struct output_pipes *pipes);

/* Moves the earlier output to `chunks`, within `budget` bytes. Returns an object that describes its
 * log if the output was cut or altered, or else NULL. */
json_t *output_pipes_take_earlier(size_t budget, struct buffer *chunks);
