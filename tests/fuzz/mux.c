/* Input: the side, a read size, then the peer's frames. Checks that events come in a valid order,
 * and that the output consists of complete frames. */
#include <sys/queue.h>

#include "tests/fuzz/fuzz.h"
#include "wire/mux.h"

/* A channel owner that echoes its input. An event after release shows up as a use after free. */
struct owner {
    struct channel *channel;
    bool ended, lingers;
    LIST_ENTRY(owner) link;
};

static LIST_HEAD(, owner) owners;

static void on_reset(void *ctx, const struct error *reason)
{
    auto_free struct owner *owner = ctx;
    check(reason->code >= ERR_INVALID_ARGUMENT && reason->code <= ERR_INTERNAL);
    LIST_REMOVE(owner, link);
    channel_abort(owner->channel, reason);
}

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct owner *owner = ctx;
    struct buffer copy = { 0 };
    check(!owner->ended);
    buffer_append(&copy, bytes, length);
    channel_write(owner->channel, &copy);
    channel_consumed(owner->channel, length);
}

/* Bytes accepted for zero-copy must reach an owner, or they would be left in the pipe. */
static size_t unclaimed;

static void on_zero_copy(void *ctx, size_t length)
{
    struct owner *owner = ctx;
    check(!owner->ended && length == unclaimed);
    unclaimed = 0;
    channel_consumed(owner->channel, length);
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    struct owner *owner = ctx;
    check(!owner->ended);
    owner->ended = true;
    channel_end(owner->channel, trailer, length);
    if (owner->lingers)
        return;
    channel_release(owner->channel);
    LIST_REMOVE(owner, link);
    free(owner);
}

static void on_oob(void *ctx, const char *message, size_t length)
{
    if (ctx)
        channel_send_oob(((struct owner *)ctx)->channel, message, length);
}

static void on_opened(void *ctx, struct channel *channel, const char *header, size_t length)
{
    static const struct channel_events events = {
        .data = on_data, .end = on_end, .reset = on_reset, .oob = on_oob, .zero_copy = on_zero_copy
    };
    struct owner *owner = xmalloc(sizeof *owner);
    *owner = (struct owner){ .channel = channel, .lingers = length % 2 };
    LIST_INSERT_HEAD(&owners, owner, link);
    channel_adopt(channel, &events, owner);
}

static void drain(struct mux *mux)
{
    for (struct buffer *output; (output = mux_output(mux))->length > 0;) {
        const uint8_t *frame = (const uint8_t *)output->data;
        check(output->length >= 8 && frame[0] >= 1 && frame[0] <= 6);
        size_t length = (size_t)(frame[1] << 16 | frame[2] << 8 | frame[3]);
        check(length <= MUX_MAX_PAYLOAD && 8 + length <= output->length);
        buffer_drop(output, 8 + length);
    }
}

static int feed(struct mux *mux, struct buffer part, struct error *err)
{
    size_t bulk = unclaimed = MIN(part.length / 2, mux_zero_copy_room(mux));
    check(mux_feed(mux, NULL, bulk, err) == 0 && unclaimed == 0);
    return mux_feed(mux, part.data + bulk, part.length - bulk, err);
}

void fuzz(struct buffer input)
{
    static const struct mux_events events = { on_opened, on_oob };
    struct mux *mux = mux_new(take_byte(&input) % 2 ? MUX_HOST : MUX_GUEST, &events, NULL);
    size_t step = take_byte(&input) + 1U;
    for (size_t i = 0; i < 2; i++)
        on_opened(NULL, mux_open(mux, "x", i), "x", i);

    struct error err = { 0 };
    for (struct buffer part; !err.code && (part = take_bytes(&input, step)).length > 0;)
        if (feed(mux, part, &err) == 0)
            drain(mux);
        else
            check(err.code == ERR_INTERNAL);
    while (!LIST_EMPTY(&owners))
        on_reset(LIST_FIRST(&owners), &(struct error){ ERR_UNAVAILABLE, "Over." });
    mux_free(mux);
}
