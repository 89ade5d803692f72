/* Bytes in transit in one direction, with an end-of-stream flag. The limit is soft: producers check
 * byte_queue_has_room before they append. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"

#define BYTE_QUEUE_LIMIT (64 * KIB)

struct byte_queue {
    struct buffer bytes;
    bool ended;  /* no more bytes will be added */
    bool broken; /* the stream ended abnormally */
};

static inline bool byte_queue_has_room(const struct byte_queue *queue)
{
    return queue->bytes.length < BYTE_QUEUE_LIMIT;
}

static inline bool byte_queue_is_drained(const struct byte_queue *queue)
{
    return queue->ended && queue->bytes.length == 0;
}

static inline void byte_queue_end(struct byte_queue *queue, bool broken)
{
    queue->broken |= broken && !queue->ended;
    queue->ended = true;
}

/* Moves all the bytes if `to` has room, and then propagates the end of the stream. */
static inline void byte_queue_move(struct byte_queue *from, struct byte_queue *to)
{
    if (byte_queue_has_room(to))
        buffer_move(&to->bytes, &from->bytes, from->bytes.length);
    if (byte_queue_is_drained(from))
        byte_queue_end(to, from->broken);
}
