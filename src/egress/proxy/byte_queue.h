/* Bytes on their way in one direction. Whoever adds to a flow asks for room first. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"

#define FLOW_ROOM (64 * KIB)

struct flow {
    struct buffer bytes;
    bool ended;  /* nothing follows these */
    bool broken; /* and something should have */
};

static inline bool flow_has_room(const struct flow *flow)
{
    return flow->bytes.length < FLOW_ROOM;
}

static inline bool flow_is_spent(const struct flow *flow)
{
    return flow->ended && flow->bytes.length == 0;
}

static inline void flow_end(struct flow *flow, bool broken)
{
    flow->broken |= broken && !flow->ended;
    flow->ended = true;
}

/* Moves the bytes if there is room, and then their end. */
static inline void flow_pass(struct flow *from, struct flow *to)
{
    if (flow_has_room(to))
        buffer_move(&to->bytes, &from->bytes, from->bytes.length);
    if (flow_is_spent(from))
        flow_end(to, from->broken);
}
