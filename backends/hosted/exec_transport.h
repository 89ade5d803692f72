/* Carries the stream to an agent over a provider's API: out as one request for each batch, and back
 * as the output of a command. wire/reliable_text.h makes good what is lost or repeated on the way.
 *
 * Reading has a thread of its own, which runs the command again whenever its output breaks off.
 * Every function here is for the errand's thread. */
#pragma once

#include "backends/hosted/provider.h"

struct ferry;

/* `*stream` is the server's end. NULL if there are no descriptors. */
struct ferry *ferry_new(struct caller *caller, const struct rental *rental, int *stream,
                        struct error *err);
void ferry_free(struct ferry *ferry);

/* Reading is stopped while the machine is paused. */
int ferry_start_reading(struct ferry *ferry, struct error *err);
void ferry_dismiss_reader(struct ferry *ferry);
void ferry_await_reader(struct ferry *ferry);

/* What the agent says first, or else what came in its place. */
int ferry_read_greeting(struct ferry *ferry, struct buffer *line, struct error *err);

/* Waits until there may be something to do. False once the server has closed the stream. */
bool ferry_wait(struct ferry *ferry, uint64_t most_ms);

/* Makes at most one request. Fails once the agent has been out of reach for too long. */
int ferry_send(struct ferry *ferry, struct error *err);

/* Has the agent answer, so that a connection that has died in silence is noticed. */
void ferry_ping(struct ferry *ferry);

/* Whether the agent has all that the server has written. */
bool ferry_is_idle(struct ferry *ferry);

/* Whether the machine has seemed to be gone, since this was last asked. */
bool ferry_take_doubt(struct ferry *ferry);

/* Whether the agent has ended. If so, the server may be shown the end of the stream. */
bool ferry_has_ended(struct ferry *ferry);
void ferry_show_end(struct ferry *ferry);
