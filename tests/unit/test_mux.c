#include "tests/unit/unit.h"

#include "wire/mux.h"

#define MAX_ENDS (MUX_MAX_WIDE + 1)

struct end {
    struct channel *channel;
    struct buffer received, trailer;
    bool stalled, ended;
    struct error reset;
};

struct peer {
    struct mux *mux;
    struct end ends[MAX_ENDS];
    size_t count, oob_count;
};

struct pair {
    struct peer host, guest;
};

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct end *end = ctx;
    buffer_append(&end->received, bytes, length);
    if (!end->stalled)
        channel_consumed(end->channel, length);
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    struct end *end = ctx;
    end->ended = true;
    buffer_append(&end->trailer, trailer, length);
}

static void on_reset(void *ctx, const struct error *reason)
{
    ((struct end *)ctx)->reset = *reason;
}

static struct end *adopt(struct peer *peer, struct channel *channel)
{
    static const struct channel_events events = { .data = on_data,
                                                  .end = on_end,
                                                  .reset = on_reset };
    assert_in_range(peer->count, 0, MAX_ENDS - 1);
    struct end *end = &peer->ends[peer->count++];
    end->channel = channel;
    channel_adopt(channel, &events, end);
    return end;
}

static void on_opened(void *ctx, struct channel *channel, const char *header, size_t length)
{
    adopt(ctx, channel)->stalled = length > 0;
}

static void on_oob(void *ctx, const char *message, size_t length)
{
    ((struct peer *)ctx)->oob_count++;
}

static int set_up(void **state)
{
    static const struct mux_events events = { on_opened, on_oob };
    struct pair *pair = xzalloc(sizeof *pair);
    pair->host.mux = mux_new(MUX_HOST, &events, &pair->host);
    pair->guest.mux = mux_new(MUX_GUEST, &events, &pair->guest);
    *state = pair;
    return 0;
}

static void peer_clear(struct peer *peer)
{
    mux_free(peer->mux);
    for (size_t i = 0; i < peer->count; i++) {
        buffer_clear(&peer->ends[i].received);
        buffer_clear(&peer->ends[i].trailer);
    }
}

static int tear_down(void **state)
{
    auto_free struct pair *pair = *state;
    peer_clear(&pair->host);
    peer_clear(&pair->guest);
    return 0;
}

static size_t deliver(struct peer *from, struct peer *to, size_t most)
{
    struct error err;
    struct buffer *output = mux_output(from->mux);
    size_t length = MIN(most, output->length);
    assert_int_equal(mux_feed(to->mux, output->data, length, &err), 0);
    buffer_drop(output, length);
    return length;
}

/* Delivers everything in both directions, in random steps so that frames are split at arbitrary
 * points. */
static void deliver_all(struct pair *pair)
{
    while (deliver(&pair->host, &pair->guest, 1 + random_below(1U << random_below(17))) +
           deliver(&pair->guest, &pair->host, 1 + random_below(1U << random_below(17))))
        ;
}

static void send_copy(struct end *end, const struct buffer *bytes)
{
    struct buffer copy = { 0 };
    buffer_append(&copy, bytes->data, bytes->length);
    channel_write(end->channel, &copy);
}

static void both_sides_open_and_half_close(void **state)
{
    struct pair *pair = *state;
    auto_buffer struct buffer bytes = { 0 };
    append_random(&bytes, 3 * MUX_WINDOW + 17);
    struct end *openers[] = { adopt(&pair->host, mux_open(pair->host.mux, NULL, 0)),
                              adopt(&pair->guest, mux_open(pair->guest.mux, NULL, 0)) };
    struct end *accepters[] = { &pair->guest.ends[1], &pair->host.ends[1] };

    for (size_t i = 0; i < 2; i++) {
        send_copy(openers[i], &bytes);
        channel_end(openers[i]->channel, "bye", 3);
    }
    deliver_all(pair);
    for (size_t i = 0; i < 2; i++) {
        assert_same_bytes(&accepters[i]->received, &bytes);
        assert_string_equal(accepters[i]->trailer.data, "bye");
        assert_false(openers[i]->ended);
        send_copy(accepters[i], &bytes);
        channel_end(accepters[i]->channel, NULL, 0);
        channel_release(accepters[i]->channel);
    }
    deliver_all(pair);
    for (size_t i = 0; i < 2; i++) {
        assert_same_bytes(&openers[i]->received, &bytes);
        assert_true(openers[i]->ended);
    }
}

static void a_stalled_channel_blocks_only_itself(void **state)
{
    struct pair *pair = *state;
    auto_buffer struct buffer bytes = { 0 };
    append_random(&bytes, 4 * MUX_WINDOW);
    send_copy(adopt(&pair->host, mux_open(pair->host.mux, "stall", 5)), &bytes);
    send_copy(adopt(&pair->host, mux_open(pair->host.mux, NULL, 0)), &bytes);
    deliver_all(pair);
    assert_int_equal(pair->guest.ends[0].received.length, MUX_WINDOW);
    assert_same_bytes(&pair->guest.ends[1].received, &bytes);

    channel_consumed(pair->guest.ends[0].channel, MUX_WINDOW);
    deliver_all(pair);
    assert_int_equal(pair->guest.ends[0].received.length, 2 * MUX_WINDOW);
}

static void wide_windows_are_limited_in_number(void **state)
{
    struct pair *pair = *state;
    auto_buffer struct buffer bytes = { 0 };
    append_random(&bytes, 2 * MUX_WIDE_WINDOW);
    for (size_t i = 0; i < MAX_ENDS; i++)
        send_copy(adopt(&pair->host, mux_open(pair->host.mux, "stall", 5)), &bytes);
    deliver_all(pair);
    struct end *first = &pair->guest.ends[0], *last = &pair->guest.ends[MAX_ENDS - 1];
    channel_widen(first->channel);
    for (struct end *end = first; end <= last; end++)
        channel_widen(end->channel);
    deliver_all(pair);
    assert_int_equal(first->received.length, MUX_WIDE_WINDOW);
    assert_int_equal(last->received.length, MUX_WINDOW);

    channel_abort(first->channel, &(struct error){ ERR_UNAVAILABLE, "Over." });
    channel_widen(last->channel);
    deliver_all(pair);
    assert_int_equal(last->received.length, MUX_WIDE_WINDOW);
}

static void control_frames_overtake_bulk_data(void **state)
{
    struct pair *pair = *state;
    auto_buffer struct buffer bytes = { 0 };
    append_random(&bytes, MUX_WINDOW);
    for (size_t i = 0; i < MAX_ENDS; i++)
        send_copy(adopt(&pair->host, mux_open(pair->host.mux, NULL, 0)), &bytes);
    deliver(&pair->host, &pair->guest, 100);

    mux_send_oob(pair->host.mux, "", 0);
    size_t ahead = 0;
    while (pair->guest.oob_count == 0)
        ahead += deliver(&pair->host, &pair->guest, KIB);
    assert_in_range(ahead, 0, 2 * MUX_MAX_PAYLOAD + KIB);
}

static void a_reset_carries_its_reason_and_may_cross_data(void **state)
{
    struct pair *pair = *state;
    struct end *opener = adopt(&pair->host, mux_open(pair->host.mux, NULL, 0));
    deliver_all(pair);
    auto_buffer struct buffer bytes = { 0 };
    append_random(&bytes, MUX_WINDOW);
    send_copy(opener, &bytes);
    mux_output(pair->host.mux);

    channel_abort(pair->guest.ends[0].channel, &(struct error){ ERR_DENIED, "no" });
    deliver_all(pair);
    assert_int_equal(opener->reset.code, ERR_DENIED);
    assert_string_equal(opener->reset.message, "no");
    assert_int_equal(pair->guest.ends[0].received.length, 0);
}

#define FRAMES(text) text, sizeof(text) - 1

static void violations_are_caught(void **state)
{
    /* Channel 1 is open. */
    static const struct {
        const char *bytes;
        size_t length;
        const char *message;
    } cases[] = {
        { FRAMES("\2\0\0\1\0\0\0\1x\3\0\0\0\0\0\0\1"), NULL },
        { FRAMES("\0\0\0\0\0\0\0\1"), "unknown type" },
        { FRAMES("\7\0\0\0\0\0\0\1"), "unknown type" },
        { FRAMES("\6\1\0\1\0\0\0\1"), "65537 bytes" },
        { FRAMES("\2\x10\0\1\0\0\0\1"), "1048577 bytes" },
        { FRAMES("\2\0\0\0\0\0\0\3"), "never opened" },
        { FRAMES("\2\0\0\0\0\0\0\0"), "never opened" },
        { FRAMES("\1\0\0\0\0\0\0\3"), "out of order" },
        { FRAMES("\1\0\0\0\0\0\0\2\1\0\0\0\0\0\0\2"), "out of order" },
        { FRAMES("\3\0\0\0\0\0\0\1\2\0\0\0\0\0\0\1"), "after the end" },
        { FRAMES("\3\0\0\0\0\0\0\1\3\0\0\0\0\0\0\1"), "twice" },
        { FRAMES("\4\0\0\0\0\0\0\1"), "no known code" },
        { FRAMES("\4\0\0\1\0\0\0\1\x08"), "no known code" },
        { FRAMES("\5\0\0\1\0\0\0\1x"), "credit frame" },
        { FRAMES("\5\0\0\4\0\0\0\1\0\x2c\0\0"), NULL },
        { FRAMES("\5\0\0\4\0\0\0\1\0\x2c\0\1"), "more credit" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        void *fresh;
        set_up(&fresh);
        struct peer *host = &((struct pair *)fresh)->host;
        adopt(host, mux_open(host->mux, NULL, 0));
        struct error err = { 0 };
        assert_int_equal(mux_feed(host->mux, cases[i].bytes, cases[i].length, &err),
                         cases[i].message ? -1 : 0);
        assert_non_null(strstr(err.message, cases[i].message ?: ""));
        tear_down(&fresh);
    }
}

static void overrunning_the_window_is_caught(void **state)
{
    struct peer *host = &((struct pair *)*state)->host;
    adopt(host, mux_open(host->mux, NULL, 0))->stalled = true;
    auto_buffer struct buffer frame = { 0 };
    buffer_append(&frame, FRAMES("\2\1\0\0\0\0\0\1"));
    append_random(&frame, MUX_MAX_PAYLOAD);

    struct error err;
    for (size_t sent = 0; sent < MUX_WINDOW; sent += MUX_MAX_PAYLOAD)
        assert_int_equal(mux_feed(host->mux, frame.data, frame.length, &err), 0);
    assert_int_equal(mux_feed(host->mux, FRAMES("\2\0\0\1\0\0\0\1x"), &err), -1);
}

#define WITH_PAIR(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_PAIR(both_sides_open_and_half_close),
        WITH_PAIR(a_stalled_channel_blocks_only_itself),
        WITH_PAIR(wide_windows_are_limited_in_number),
        WITH_PAIR(control_frames_overtake_bulk_data),
        WITH_PAIR(a_reset_carries_its_reason_and_may_cross_data),
        WITH_PAIR(overrunning_the_window_is_caught),
        cmocka_unit_test(violations_are_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
