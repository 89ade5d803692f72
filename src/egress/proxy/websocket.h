/* Masks secrets in the WebSocket frames (RFC 6455) that a host sends, even if a secret spans two
 * frames. */
#pragma once

#include <stdint.h>

#include "egress/proxy/byte_queue.h"
#include "redact/stream_mask.h"

/* Zero this struct at the start of the connection. */
struct websocket {
    uint64_t left; /* payload bytes left in the current frame */
    bool in_frame, is_final, in_message;
    uint8_t opcode; /* for the next outgoing frame */
};

/* Returns false if the input is not valid server-to-client frames. */
bool websocket_pass(struct websocket *socket, struct mask *mask, struct byte_queue *from,
                    struct byte_queue *to);
