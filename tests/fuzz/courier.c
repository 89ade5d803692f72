/* Input: pairs of bytes, each an action of a faulty transport and an amount. Checks that no wrong
 * data arrives, and that everything arrives once the transport recovers. */
#include "tests/fuzz/fuzz.h"
#include "wire/reliable_text.h"

struct side {
    struct reliable_text reliable_text;
    struct buffer written, unsent, received;
};

static void act(struct side *from, struct side *to, char action, size_t amount,
                struct buffer *input)
{
    struct buffer *text = reliable_text_output(&from->reliable_text, &from->unsent);
    size_t length = MIN(amount, text->length);
    struct buffer given = take_bytes(input, action == 'w' || action == 'n' ? amount : 0);
    if (action == 'w') { /* write */
        buffer_append(&from->written, given.data, given.length);
        buffer_append(&from->unsent, given.data, given.length);
    }
    if (action == 'n') /* add noise */
        reliable_text_feed(&to->reliable_text, given.data, given.length, &to->received);
    if (action == 'c' || action == 'r') /* deliver; 'r' will deliver it again */
        reliable_text_feed(&to->reliable_text, text->data, length, &to->received);
    if (action == 'c' || action == 'l') /* lose */
        buffer_drop(text, length);
    if (action == 't') /* retransmit */
        reliable_text_rewind(&from->reliable_text);
}

void fuzz(struct buffer input)
{
    struct side sides[2] = { 0 };
    while (input.length > 0) {
        uint8_t action = take_byte(&input), amount = take_byte(&input);
        bool second = action < 'a'; /* capitals act on the second peer */
        act(&sides[second], &sides[!second], (char)(action | ' '), amount, &input);
    }
    for (size_t turn = 0; turn < 16; turn++) {
        act(&sides[turn % 2], &sides[!(turn % 2)], 't', 0, &input);
        act(&sides[turn % 2], &sides[!(turn % 2)], 'c', SIZE_MAX, &input);
    }
    for (size_t i = 0; i < 2; i++)
        check(same_bytes(&sides[i].written, &sides[!i].received) &&
              !reliable_text_is_waiting(&sides[i].reliable_text));
    for (size_t i = 0; i < 2; i++) {
        reliable_text_clear(&sides[i].reliable_text);
        buffer_clear(&sides[i].written);
        buffer_clear(&sides[i].unsent);
        buffer_clear(&sides[i].received);
    }
}
