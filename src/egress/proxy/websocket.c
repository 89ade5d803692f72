#include "egress/proxy/websocket.h"

#include <endian.h>

#define FINAL 0x80
#define RESERVED 0x70
#define OPCODE 0x0f
#define CONTROL 0x08
#define MASKED 0x80
#define LONGEST_SHORT 125
#define LENGTH_16 126
#define LENGTH_64 127

static void write_frame(uint8_t first, struct buffer *payload, struct buffer *into)
{
    size_t length = payload->length;
    size_t size = length <= LONGEST_SHORT ? 0 : length <= UINT16_MAX ? 2 : 8;
    uint8_t start[] = { first, size == 0 ? (uint8_t)length : size == 2 ? LENGTH_16 : LENGTH_64 };
    uint64_t digits = htobe64(length);
    buffer_append(into, start, sizeof start);
    buffer_append(into, (char *)&digits + sizeof digits - size, size);
    buffer_move(into, payload, length);
}

/* A control frame may come between two fragments of a message, so it gets its own mask state. */
static void pass_control(uint8_t first, size_t length, const struct mask *mask,
                         struct buffer *input, struct buffer *output)
{
    struct mask own = { .forms = json_incref(mask->forms), .longest = mask->longest };
    auto_buffer struct buffer payload = { 0 };
    buffer_move(&payload, input, length);
    mask_apply(&own, &payload, true);
    write_frame(first, &payload, output);
    mask_clear(&own);
}

/* Returns 1 if a frame header was consumed, 0 if it is incomplete, or -1 if it is invalid. */
static int take_header(struct websocket *socket, const struct mask *mask, struct buffer *input,
                       struct buffer *output)
{
    const uint8_t *bytes = (const uint8_t *)input->data;
    if (input->length < 2)
        return 0;
    uint8_t first = bytes[0], opcode = first & OPCODE;
    bool is_control = opcode & CONTROL;
    size_t size = bytes[1] == LENGTH_16 ? 2 : bytes[1] == LENGTH_64 ? 8 : 0;
    if (first & RESERVED || bytes[1] & MASKED ||
        (is_control ? size > 0 : socket->in_message == (opcode != 0)))
        return -1;
    if (input->length < 2 + (is_control ? bytes[1] : size))
        return 0;

    uint64_t length = size ? 0 : bytes[1];
    for (size_t i = 0; i < size; i++)
        length = length << 8 | bytes[2 + i];
    buffer_drop(input, 2 + size);
    if (is_control)
        pass_control(first, length, mask, input, output);
    else
        *socket = (struct websocket){ .left = length,
                                      .in_frame = true,
                                      .in_message = true,
                                      .is_final = first & FINAL,
                                      .opcode = opcode ?: socket->opcode };
    return 1;
}

/* Waits for the complete payload unless it is large, so that small frames are not split. */
static bool pass_payload(struct websocket *socket, struct mask *mask, struct buffer *input,
                         struct buffer *output)
{
    if (input->length < MIN(socket->left, BYTE_QUEUE_LIMIT))
        return false;
    auto_buffer struct buffer payload = { 0 };
    buffer_move(&payload, input, MIN(socket->left, input->length));
    socket->left -= payload.length;
    socket->in_frame = socket->left > 0;
    socket->in_message = socket->in_frame || !socket->is_final;

    mask_apply(mask, &payload, !socket->in_message);
    if (payload.length > 0 || !socket->in_message) {
        write_frame(socket->opcode | (socket->in_message ? 0 : FINAL), &payload, output);
        socket->opcode = 0;
    }
    return true;
}

bool websocket_pass(struct websocket *socket, struct mask *mask, struct byte_queue *from,
                    struct byte_queue *to)
{
    int result = 1;
    while (result > 0 && byte_queue_has_room(to))
        result = socket->in_frame ? pass_payload(socket, mask, &from->bytes, &to->bytes)
                                  : take_header(socket, mask, &from->bytes, &to->bytes);
    if (result == 0 && from->ended)
        byte_queue_end(to, from->broken);
    return result >= 0;
}
