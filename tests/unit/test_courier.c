#include "tests/unit/unit.h"

#include <ctype.h>

#include "wire/reliable_text.h"

#define TOTAL (3 * MIB)

struct side {
    struct reliable_text reliable_text;
    struct buffer original, unsent, received, delivered;
};

enum fault {
    NONE,
    LOSES,   /* some of the text never arrives */
    REPLAYS, /* a reconnection repeats earlier text */
};

static void side_clear(struct side *side)
{
    reliable_text_clear(&side->reliable_text);
    buffer_clear(&side->original);
    buffer_clear(&side->unsent);
    buffer_clear(&side->received);
    buffer_clear(&side->delivered);
}

static void carry(struct side *from, struct side *to, enum fault fault)
{
    struct buffer *text = reliable_text_output(&from->reliable_text, &from->unsent);
    size_t length = random_below(400 * KIB);
    length = MIN(length, text->length);
    for (size_t i = 0; i < length; i += 97)
        assert_true(text->data[i] == '\n' || isgraph((unsigned char)text->data[i]));
    assert_in_range(text->length + from->reliable_text.unconfirmed.length, 0, 4 * MIB);

    bool strikes = random_below(8) == 0;
    if (fault == REPLAYS && strikes) {
        size_t back = random_below(MIN(from->delivered.length, 200 * KIB) + 1);
        reliable_text_feed(&to->reliable_text,
                           buffer_text(&from->delivered) + from->delivered.length - back, back,
                           &to->received);
    }
    if (fault != LOSES || !strikes)
        reliable_text_feed(&to->reliable_text, text->data, length, &to->received);
    buffer_append(&from->delivered, text->data, length);
    buffer_drop(text, length);
}

/* Returns whether both streams arrived completely. Asserts that whatever arrived is correct. */
static bool exchange(enum fault fault, bool rewinding)
{
    __attribute__((cleanup(side_clear))) struct side a = { 0 }, b = { 0 };
    struct side *sides[] = { &a, &b };
    for (size_t i = 0; i < 2; i++) {
        append_random(&sides[i]->original, TOTAL);
        buffer_append(&sides[i]->unsent, sides[i]->original.data, TOTAL);
    }

    bool waiting = true;
    for (size_t turn = 0; turn < 4000 && waiting; turn++) {
        struct side *from = sides[turn % 2];
        carry(from, sides[1 - turn % 2], fault);
        if (rewinding && turn % 16 < 2)
            reliable_text_rewind(&from->reliable_text);
        waiting = a.unsent.length || b.unsent.length ||
                  reliable_text_is_waiting(&a.reliable_text) ||
                  reliable_text_is_waiting(&b.reliable_text);
    }

    for (size_t i = 0; i < 2; i++) {
        buffer_truncate(&sides[i]->original, sides[1 - i]->received.length);
        assert_same_bytes(&sides[1 - i]->received, &sides[i]->original);
    }
    return !waiting && a.received.length == TOTAL && b.received.length == TOTAL;
}

static void a_sound_transport_needs_no_resend(void **state)
{
    assert_true(exchange(NONE, false));
}

static void losses_are_made_good_by_resending(void **state)
{
    assert_true(exchange(LOSES, true));
    assert_false(exchange(LOSES, false));
}

static void replays_add_nothing(void **state)
{
    assert_true(exchange(REPLAYS, true));
}

static void pass_all(struct side *from, struct side *to)
{
    struct buffer *text = reliable_text_output(&from->reliable_text, &from->unsent);
    reliable_text_feed(&to->reliable_text, text->data, text->length, &to->received);
    buffer_clear(text);
}

static void a_thrifty_side_writes_a_receipt_only_for_much(void **state)
{
    __attribute__((cleanup(side_clear))) struct side a = { 0 },
                                                     b = { .reliable_text.is_thrifty = true };
    for (size_t i = 0; i < 2; i++) {
        append_random(&a.unsent, 200 * KIB);
        pass_all(&a, &b);
        pass_all(&b, &a);
        assert_int_equal(reliable_text_is_waiting(&a.reliable_text), i == 0);
    }
}

static void a_ping_shows_that_the_last_line_was_lost(void **state)
{
    __attribute__((cleanup(side_clear))) struct side a = { 0 }, b = { 0 };
    append_random(&a.unsent, 10);
    buffer_clear(reliable_text_output(&a.reliable_text, &a.unsent));
    pass_all(&a, &b);
    assert_false(b.reliable_text.has_gap);
    reliable_text_ping(&b.reliable_text);
    pass_all(&b, &a);
    pass_all(&a, &b);
    assert_true(b.reliable_text.has_gap);
}

static void noise_yields_nothing_and_takes_bounded_room(void **state)
{
    __attribute__((cleanup(side_clear))) struct side side = { 0 };
    append_random(&side.original, MIB);
    memset(buffer_reserve(&side.original, MIB), 'A', MIB);
    buffer_commit(&side.original, MIB);
    reliable_text_feed(&side.reliable_text, side.original.data, side.original.length,
                       &side.received);
    assert_int_equal(side.received.length, 0);
    assert_in_range(side.reliable_text.line.capacity, 0, 128 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_transport_needs_no_resend),
        cmocka_unit_test(losses_are_made_good_by_resending),
        cmocka_unit_test(replays_add_nothing),
        cmocka_unit_test(a_thrifty_side_writes_a_receipt_only_for_much),
        cmocka_unit_test(a_ping_shows_that_the_last_line_was_lost),
        cmocka_unit_test(noise_yields_nothing_and_takes_bounded_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
