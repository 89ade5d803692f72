/* Bytes in transit in one direction, with an end-of-stream flag. The limit is soft: producers check
 * byte_queue_has_room before they append. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"

#define FLOW_ROOM (64 * KIB)

struct flow {
    struct buffer bytes;
    bool ended;  /* no more bytes will be added */
    bool broken; /* the stream ended abnormally */
};

static inline bool flow_has_room(const struct flow *queue)
{
    return queue->bytes.length < FLOW_ROOM;
}

static inline bool flow_is_spent(const struct flow *queue)
{
    return queue->ended && queue->bytes.length == 0;
}

static inline void flow_end(struct flow *queue, bool broken)
{
    queue->broken |= broken && !queue->ended;
    queue->ended = true;
}

/* Moves all the bytes if `to` has room, and then propagates the end of the stream. */
static inline void flow_pass(struct flow *from, struct flow *to)
{
    if (flow_has_room(to))
        buffer_move(&to->bytes, &from->bytes, from->bytes.length);
    if (flow_is_spent(from))
        flow_end(to, from->broken);
}
