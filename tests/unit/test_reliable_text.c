#include "tests/unit/unit.h"

#include <ctype.h>

#include "wire/reliable_text.h"

#define TOTAL (3 * MIB)

struct peer {
    struct reliable_text stream;
    struct buffer original, unsent, received, delivered;
};

enum fault {
    NONE,
    LOSES,   /* some of the text never arrives */
    REPLAYS, /* a reconnection repeats earlier text */
};

static void peer_clear(struct peer *peer)
{
    reliable_text_clear(&peer->stream);
    buffer_clear(&peer->original);
    buffer_clear(&peer->unsent);
    buffer_clear(&peer->received);
    buffer_clear(&peer->delivered);
}

static void deliver(struct peer *from, struct peer *to, enum fault fault)
{
    struct buffer *text = reliable_text_output(&from->stream, &from->unsent);
    size_t length = random_below(400 * KIB);
    length = MIN(length, text->length);
    for (size_t i = 0; i < length; i += 97)
        assert_true(text->data[i] == '\n' || isgraph((unsigned char)text->data[i]));
    assert_in_range(text->length + from->stream.unacked.length, 0, 4 * MIB);

    bool is_faulty = random_below(8) == 0;
    if (fault == REPLAYS && is_faulty) {
        size_t back = random_below(MIN(from->delivered.length, 200 * KIB) + 1);
        reliable_text_feed(&to->stream,
                           buffer_text(&from->delivered) + from->delivered.length - back, back,
                           &to->received);
    }
    if (fault != LOSES || !is_faulty)
        reliable_text_feed(&to->stream, text->data, length, &to->received);
    buffer_append(&from->delivered, text->data, length);
    buffer_drop(text, length);
}

/* Returns whether both streams arrived completely. Asserts that whatever arrived is correct. */
static bool exchange(enum fault fault, bool rewinding)
{
    __attribute__((cleanup(peer_clear))) struct peer a = { 0 }, b = { 0 };
    struct peer *peers[] = { &a, &b };
    for (size_t i = 0; i < 2; i++) {
        append_random(&peers[i]->original, TOTAL);
        buffer_append(&peers[i]->unsent, peers[i]->original.data, TOTAL);
    }

    bool waiting = true;
    for (size_t turn = 0; turn < 4000 && waiting; turn++) {
        struct peer *from = peers[turn % 2];
        deliver(from, peers[1 - turn % 2], fault);
        if (rewinding && turn % 16 < 2)
            reliable_text_rewind(&from->stream);
        waiting = a.unsent.length || b.unsent.length || reliable_text_is_waiting(&a.stream) ||
                  reliable_text_is_waiting(&b.stream);
    }

    for (size_t i = 0; i < 2; i++) {
        buffer_truncate(&peers[i]->original, peers[1 - i]->received.length);
        assert_same_bytes(&peers[1 - i]->received, &peers[i]->original);
    }
    return !waiting && a.received.length == TOTAL && b.received.length == TOTAL;
}

static void a_lossless_transport_needs_no_retransmission(void **state)
{
    assert_true(exchange(NONE, false));
}

static void retransmission_recovers_lost_data(void **state)
{
    assert_true(exchange(LOSES, true));
    assert_false(exchange(LOSES, false));
}

static void replayed_text_is_not_delivered_twice(void **state)
{
    assert_true(exchange(REPLAYS, true));
}

static void pass_all(struct peer *from, struct peer *to)
{
    struct buffer *text = reliable_text_output(&from->stream, &from->unsent);
    reliable_text_feed(&to->stream, text->data, text->length, &to->received);
    buffer_clear(text);
}

static void delayed_ack_waits_for_enough_data(void **state)
{
    __attribute__((cleanup(peer_clear))) struct peer a = { 0 }, b = { .stream.delayed_ack = true };
    for (size_t i = 0; i < 2; i++) {
        append_random(&a.unsent, 200 * KIB);
        pass_all(&a, &b);
        pass_all(&b, &a);
        assert_int_equal(reliable_text_is_waiting(&a.stream), i == 0);
    }
}

static void a_ping_exposes_a_lost_last_segment(void **state)
{
    __attribute__((cleanup(peer_clear))) struct peer a = { 0 }, b = { 0 };
    append_random(&a.unsent, 10);
    buffer_clear(reliable_text_output(&a.stream, &a.unsent));
    pass_all(&a, &b);
    assert_false(b.stream.has_gap);
    reliable_text_ping(&b.stream);
    pass_all(&b, &a);
    pass_all(&a, &b);
    assert_true(b.stream.has_gap);
}

static void noise_is_ignored_in_bounded_memory(void **state)
{
    __attribute__((cleanup(peer_clear))) struct peer peer = { 0 };
    append_random(&peer.original, MIB);
    memset(buffer_reserve(&peer.original, MIB), 'A', MIB);
    buffer_commit(&peer.original, MIB);
    reliable_text_feed(&peer.stream, peer.original.data, peer.original.length, &peer.received);
    assert_int_equal(peer.received.length, 0);
    assert_in_range(peer.stream.line.capacity, 0, 128 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lossless_transport_needs_no_retransmission),
        cmocka_unit_test(retransmission_recovers_lost_data),
        cmocka_unit_test(replayed_text_is_not_delivered_twice),
        cmocka_unit_test(delayed_ack_waits_for_enough_data),
        cmocka_unit_test(a_ping_exposes_a_lost_last_segment),
        cmocka_unit_test(noise_is_ignored_in_bounded_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
