/* Moves bytes between sockets with splice(2), through one pipe that the whole process shares. The
 * pipe must be emptied before returning to the event loop. */
#pragma once

#include <sys/types.h>

#include "wire/mux.h"

/* Sends bytes from the socket `from` as the channel's data, and returns how many. If that is 0, the
 * caller falls back to read(2), which also detects EOF and errors. */
size_t zero_copy_send(struct mux *mux, int stream, struct channel *channel, int from, size_t limit);

/* Like read(2), to get input for mux_feed. Sets `bytes` to NULL if the data is in the pipe, for the
 * channel's `zero_copy` handler. */
ssize_t zero_copy_receive(struct mux *mux, int stream, const char **bytes);

/* Writes `queue` to the socket, followed by `length` bytes from the pipe. Whatever the socket does
 * not accept is appended to `queue`. */
void zero_copy_write(int to, struct buffer *queue, size_t length);
