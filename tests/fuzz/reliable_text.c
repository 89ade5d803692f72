/* Input: pairs of bytes, each an action of a faulty transport and an amount. Checks that no wrong
 * data arrives, and that everything arrives once the transport recovers. */
#include "wire/reliable_text.h"
#include "tests/fuzz/fuzz.h"

struct peer {
    struct reliable_text stream;
    struct buffer written, unsent, received;
};

static void act(struct peer *from, struct peer *to, char action, size_t amount,
                struct buffer *input)
{
    struct buffer *text = reliable_text_output(&from->stream, &from->unsent);
    size_t length = MIN(amount, text->length);
    struct buffer given = take_bytes(input, action == 'w' || action == 'n' ? amount : 0);
    if (action == 'w') { /* write */
        buffer_append(&from->written, given.data, given.length);
        buffer_append(&from->unsent, given.data, given.length);
    }
    if (action == 'n') /* add noise */
        reliable_text_feed(&to->stream, given.data, given.length, &to->received);
    if (action == 'c' || action == 'r') /* deliver; 'r' will deliver it again */
        reliable_text_feed(&to->stream, text->data, length, &to->received);
    if (action == 'c' || action == 'l') /* lose */
        buffer_drop(text, length);
    if (action == 't') /* retransmit */
        reliable_text_rewind(&from->stream);
}

void fuzz(struct buffer input)
{
    struct peer peers[2] = { 0 };
    while (input.length > 0) {
        uint8_t action = take_byte(&input), amount = take_byte(&input);
        bool second = action < 'a'; /* capitals act on the second peer */
        act(&peers[second], &peers[!second], (char)(action | ' '), amount, &input);
    }
    for (size_t turn = 0; turn < 16; turn++) {
        act(&peers[turn % 2], &peers[!(turn % 2)], 't', 0, &input);
        act(&peers[turn % 2], &peers[!(turn % 2)], 'c', SIZE_MAX, &input);
    }
    for (size_t i = 0; i < 2; i++)
        check(same_bytes(&peers[i].written, &peers[!i].received) &&
              !reliable_text_is_waiting(&peers[i].stream));
    for (size_t i = 0; i < 2; i++) {
        reliable_text_clear(&peers[i].stream);
        buffer_clear(&peers[i].written);
        buffer_clear(&peers[i].unsent);
        buffer_clear(&peers[i].received);
    }
}
