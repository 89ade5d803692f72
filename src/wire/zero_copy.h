/* Moves bytes from one socket to another without copying them, through a pipe that the whole
 * process shares. Give away all that is held before returning to the loop. */
#pragma once

#include <sys/types.h>

#include "wire/mux.h"

/* Sends what `from` has as the channel's data, and returns how much. If that is 0, the caller makes
 * an ordinary read, which also tells of an end or an error. */
size_t zero_copy_send(struct mux *link, int stream, struct channel *channel, int from, size_t most);

/* As read(2), for mux_feed. `bytes` is set to NULL if they are held for the channel's `bulk`. */
ssize_t zero_copy_receive(struct mux *link, int stream, const char **bytes);

/* Writes the queue to the socket, then `length` bytes that are held. What the socket does not take
 * now joins the queue. */
void zero_copy_give(int to, struct buffer *queue, size_t length);
