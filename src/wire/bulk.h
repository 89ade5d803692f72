/* Moves bytes from one socket to another without copying them, through a pipe that the whole
 * process shares. Give away all that was taken before returning to the loop. */
#pragma once

#include <stddef.h>

#include "base/buffer.h"

/* How many were taken. With 0, an ordinary read tells why. */
size_t bulk_take(int from, size_t most);

/* They follow what is in the queue. What the socket does not take now joins the queue. */
void bulk_give(int to, struct buffer *queue, size_t length);
