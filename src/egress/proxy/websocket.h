/* Masks what a host sends over a WebSocket (RFC 6455), also a secret that two frames share. */
#pragma once

#include <stdint.h>

#include "egress/proxy/byte_queue.h"
#include "redact/stream_mask.h"

/* All zeroes is the start. */
struct websocket {
    uint64_t left; /* of the frame that is being read */
    bool in_frame, is_final, in_message;
    uint8_t opcode; /* for the next frame that goes out */
};

/* False if the bytes are not a host's frames. */
bool websocket_pass(struct websocket *socket, struct mask *mask, struct flow *from,
                    struct flow *to);
