/* The channel multiplexer: theory of operation.
 *
 * Channels. The host opens odd ids and the guest even ones, in order, and no id is reused. So a
 * frame for an id that was never opened is a violation, while a frame for an id that has been
 * freed merely crossed our close in transit, and is dropped.
 *
 * Lifetime. Each direction ends separately, with an END that follows all its data. A RESET ends
 * both at once. A channel is freed only after its owner has given it up: channel_abort frees it
 * immediately, and channel_release once our END has been queued or the peer has reset it.
 *
 * Flow control. Only DATA needs credit. Each direction starts with MUX_WINDOW bytes, and the
 * receiver returns credit as its owner consumes data, half a window or more at a time. A stalled
 * owner therefore blocks only its own channel, and the mux can always keep reading the stream.
 *
 * Scheduling. Control frames go straight to the output. Data waits in its channel's backlog, and
 * mux_output frames it round-robin, only while the output is short. So a control frame never
 * waits behind more than about 128 KiB of copied data, but it can overtake data that was written
 * earlier. END is the exception: it waits for the backlog.
 *
 * Bounds. The peer may be hostile. Its frames are limited in length, its data by the window, and
 * its channels by MUX_MAX_CHANNELS. A peer that provokes replies without reading them fails at
 * OUTPUT_LIMIT. Backlogs are the one thing that the mux does not bound: their writers must. */
#include "wire/mux.h"

#include <endian.h>
#include <search.h>
#include <stdint.h>
#include <string.h>
#include <sys/queue.h>

/* Backlogs are framed only while the output is shorter than this, so that control frames never
 * queue behind much data. */
#define OUTPUT_LOW_WATER (64 * KIB)
/* Only control frames can grow the output this far, and only if the peer has stopped reading. */
#define OUTPUT_LIMIT (32 * MIB)

enum frame_type {
    FRAME_OPEN = 1,
    FRAME_DATA,
    FRAME_END,
    FRAME_RESET,
    FRAME_CREDIT,
    FRAME_OOB,
};

/* Two big-endian words. */
struct frame_header {
    uint32_t type_and_length; /* 8 bits of type, then 24 of length */
    uint32_t channel;         /* 0 for out-of-band messages of the mux itself */
};

struct frame {
    enum frame_type type;
    uint32_t channel;
    const char *payload;
    size_t length;
};

struct channel {
    uint32_t id; /* must be first: compare_ids casts a channel to its id */
    struct mux *mux;
    const struct channel_events *events; /* NULL once released */
    void *ctx;

    struct buffer backlog, trailer;
    size_t credit; /* what we may still send */
    size_t window; /* what the peer may still send */
    size_t consumed;
    bool ending, end_sent, end_received, was_reset, is_wide;

    bool scheduled;
    TAILQ_ENTRY(channel) sender_link;
};

struct mux {
    const struct mux_events *events;
    void *ctx;
    struct buffer input, output;
    struct frame arriving; /* type 0 between frames; `length` counts the bytes still to come */
    void *channels;        /* a tsearch tree */
    size_t channel_count, wide_count;
    uint32_t next_id, next_peer_id;
    TAILQ_HEAD(, channel) senders; /* channels that are ready to send, in round-robin order */
};

static size_t max_payload(enum frame_type type)
{
    return type == FRAME_DATA ? MUX_MAX_DATA : MUX_MAX_PAYLOAD;
}

static void put_frame(struct mux *mux, enum frame_type type, uint32_t id, const void *payload,
                      size_t length)
{
    struct frame_header header = { htobe32((uint32_t)type << 24 | (uint32_t)length), htobe32(id) };
    buffer_append(&mux->output, &header, sizeof header);
    buffer_append(&mux->output, payload, payload ? length : 0);
}

static int compare_ids(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

static struct channel *channel_new(struct mux *mux, uint32_t id)
{
    struct channel *channel = xmalloc(sizeof *channel);
    *channel = (struct channel){ .id = id, .mux = mux, .credit = MUX_WINDOW, .window = MUX_WINDOW };
    if (!tsearch(channel, &mux->channels, compare_ids))
        abort(); /* out of memory */
    mux->channel_count++;
    return channel;
}

static void free_node(void *node)
{
    struct channel *channel = node;
    buffer_clear(&channel->backlog);
    buffer_clear(&channel->trailer);
    free(channel);
}

static void unschedule(struct channel *channel)
{
    if (channel->scheduled)
        TAILQ_REMOVE(&channel->mux->senders, channel, sender_link);
    channel->scheduled = false;
}

static void schedule(struct channel *channel)
{
    bool can_send =
        channel->backlog.length > 0 ? channel->credit > 0 : channel->ending && !channel->end_sent;
    if (!can_send || channel->scheduled || channel->was_reset)
        return;
    channel->scheduled = true;
    TAILQ_INSERT_TAIL(&channel->mux->senders, channel, sender_link);
}

static void channel_free(struct channel *channel)
{
    unschedule(channel);
    tdelete(channel, &channel->mux->channels, compare_ids);
    channel->mux->channel_count--;
    if (channel->is_wide)
        channel->mux->wide_count--;
    free_node(channel);
}

struct mux *mux_new(enum mux_side side, const struct mux_events *events, void *ctx)
{
    struct mux *mux = xmalloc(sizeof *mux);
    *mux = (struct mux){ .events = events,
                         .ctx = ctx,
                         .next_id = side,
                         .next_peer_id = side == MUX_HOST ? MUX_GUEST : MUX_HOST };
    TAILQ_INIT(&mux->senders);
    return mux;
}

void mux_free(struct mux *mux)
{
    if (!mux)
        return;
    tdestroy(mux->channels, free_node);
    buffer_clear(&mux->input);
    buffer_clear(&mux->output);
    free(mux);
}

/* Sending */

void mux_send_oob(struct mux *mux, const char *message, size_t length)
{
    if (length <= MUX_MAX_PAYLOAD)
        put_frame(mux, FRAME_OOB, 0, message, length);
}

struct channel *mux_open(struct mux *mux, const char *header, size_t length)
{
    if (length > MUX_MAX_PAYLOAD || mux->channel_count >= MUX_MAX_CHANNELS ||
        mux->next_id > UINT32_MAX - 2)
        return NULL;
    struct channel *channel = channel_new(mux, mux->next_id);
    mux->next_id += 2;
    put_frame(mux, FRAME_OPEN, channel->id, header, length);
    return channel;
}

void channel_adopt(struct channel *channel, const struct channel_events *events, void *ctx)
{
    channel->events = events;
    channel->ctx = ctx;
}

void channel_write(struct channel *channel, struct buffer *bytes)
{
    if (channel->backlog.length == 0) {
        buffer_clear(&channel->backlog);
        channel->backlog = buffer_take(bytes);
    }
    buffer_append(&channel->backlog, bytes->data, bytes->length);
    buffer_clear(bytes);
    schedule(channel);
}

size_t channel_backlog(const struct channel *channel)
{
    return channel->backlog.length;
}

void channel_send_oob(struct channel *channel, const char *message, size_t length)
{
    if (length <= MUX_MAX_PAYLOAD)
        put_frame(channel->mux, FRAME_OOB, channel->id, message, length);
}

void channel_consumed(struct channel *channel, size_t length)
{
    channel->consumed += length;
    if (channel->consumed < MUX_WINDOW / 2 || channel->end_received || channel->was_reset)
        return;
    uint32_t amount = htobe32((uint32_t)channel->consumed);
    put_frame(channel->mux, FRAME_CREDIT, channel->id, &amount, sizeof amount);
    channel->window += channel->consumed;
    channel->consumed = 0;
}

size_t channel_zero_copy_room(const struct channel *channel)
{
    bool is_next = channel->backlog.length == 0 && channel->mux->output.length == 0 &&
                   TAILQ_EMPTY(&channel->mux->senders);
    return is_next ? MIN(channel->credit, MUX_MAX_DATA) : 0;
}

void channel_begin_zero_copy(struct channel *channel, size_t length)
{
    put_frame(channel->mux, FRAME_DATA, channel->id, NULL, length);
    channel->credit -= length;
}

void channel_widen(struct channel *channel)
{
    if (channel->is_wide || channel->mux->wide_count >= MUX_MAX_WIDE)
        return;
    channel->is_wide = true;
    channel->mux->wide_count++;
    channel_consumed(channel, MUX_WIDE_WINDOW - MUX_WINDOW);
}

void channel_end(struct channel *channel, const char *trailer, size_t length)
{
    channel->ending = true;
    if (length <= MUX_MAX_PAYLOAD)
        buffer_append(&channel->trailer, trailer, length);
    schedule(channel);
}

void channel_release(struct channel *channel)
{
    channel->events = NULL;
    if (channel->end_sent || channel->was_reset)
        channel_free(channel);
}

void channel_abort(struct channel *channel, const struct error *reason)
{
    if (!channel->was_reset && !(channel->end_sent && channel->end_received)) {
        char payload[1 + sizeof reason->message] = { (char)reason->code };
        size_t length = strlen(reason->message);
        memcpy(payload + 1, reason->message, length);
        put_frame(channel->mux, FRAME_RESET, channel->id, payload, 1 + length);
    }
    channel_free(channel);
}

/* Sends at most one DATA frame, so that a large transfer shares the stream fairly. */
static void send_next_frame(struct channel *channel)
{
    unschedule(channel);
    size_t length = MIN(channel->backlog.length, MIN(channel->credit, MUX_MAX_PAYLOAD));
    if (length > 0)
        put_frame(channel->mux, FRAME_DATA, channel->id, channel->backlog.data, length);
    buffer_drop(&channel->backlog, length);
    channel->credit -= length;

    if (channel->backlog.length > 0) {
        schedule(channel);
    } else if (channel->ending) {
        put_frame(channel->mux, FRAME_END, channel->id, channel->trailer.data,
                  channel->trailer.length);
        channel->end_sent = true;
        if (!channel->events)
            channel_free(channel);
    } else if (channel->events && channel->events->drained) {
        channel->events->drained(channel->ctx);
    }
}

struct buffer *mux_output(struct mux *mux)
{
    while (mux->output.length < OUTPUT_LOW_WATER && !TAILQ_EMPTY(&mux->senders))
        send_next_frame(TAILQ_FIRST(&mux->senders));
    return &mux->output;
}

size_t mux_queued(const struct mux *mux)
{
    return mux->output.length;
}

size_t mux_channel_count(const struct mux *mux)
{
    return mux->channel_count;
}

/* Receiving. A handler may free its channel, so nothing may touch the channel after calling one. */

static int receive_open(struct mux *mux, const struct frame *frame, struct error *err)
{
    if (frame->channel != mux->next_peer_id || mux->next_peer_id > UINT32_MAX - 2)
        return fail(err, ERR_INTERNAL, "channel %u was opened out of order", frame->channel);
    mux->next_peer_id += 2;

    struct channel *channel = channel_new(mux, frame->channel);
    if (mux->channel_count > MUX_MAX_CHANNELS)
        channel_abort(channel, &(struct error){ ERR_LIMIT, "Too many requests are in progress." });
    else
        mux->events->opened(mux->ctx, channel, frame->payload, frame->length);
    return 0;
}

static int receive_data(struct channel *channel, const struct frame *frame, struct error *err)
{
    if (channel->end_received)
        return fail(err, ERR_INTERNAL, "data came after the end of channel %u", channel->id);
    if (frame->length > channel->window)
        return fail(err, ERR_INTERNAL, "channel %u overran its window", channel->id);
    channel->window -= frame->length;
    if (channel->events && !frame->payload)
        channel->events->zero_copy(channel->ctx, frame->length);
    else if (channel->events)
        channel->events->data(channel->ctx, frame->payload, frame->length);
    return 0;
}

static int receive_end(struct channel *channel, const struct frame *frame, struct error *err)
{
    if (channel->end_received)
        return fail(err, ERR_INTERNAL, "channel %u ended twice", channel->id);
    channel->end_received = true;
    if (channel->events)
        channel->events->end(channel->ctx, frame->payload, frame->length);
    return 0;
}

static int receive_reset(struct channel *channel, const struct frame *frame, struct error *err)
{
    enum error_code code = frame->length > 0 ? (unsigned char)frame->payload[0] : 0;
    if (code < ERR_INVALID_ARGUMENT || code > ERR_INTERNAL)
        return fail(err, ERR_INTERNAL, "channel %u was reset with no known code", channel->id);
    struct error reason;
    error_set(&reason, code, "%.*s", (int)frame->length - 1, frame->payload + 1);

    channel->was_reset = true;
    unschedule(channel);
    if (channel->events)
        channel->events->reset(channel->ctx, &reason);
    else
        channel_free(channel);
    return 0;
}

static int receive_credit(struct channel *channel, const struct frame *frame, struct error *err)
{
    uint32_t amount;
    if (frame->length != sizeof amount)
        return fail(err, ERR_INTERNAL, "a credit frame had %zu bytes", frame->length);
    memcpy(&amount, frame->payload, sizeof amount);
    if (be32toh(amount) > MUX_WIDE_WINDOW - channel->credit)
        return fail(err, ERR_INTERNAL, "channel %u got more credit than any window has",
                    channel->id);
    channel->credit += be32toh(amount);
    schedule(channel);
    return 0;
}

static bool was_opened(const struct mux *mux, uint32_t id)
{
    bool ours = id % 2 == mux->next_id % 2;
    return id != 0 && id < (ours ? mux->next_id : mux->next_peer_id);
}

static int receive(struct mux *mux, const struct frame *frame, struct error *err)
{
    if (frame->type == FRAME_OPEN)
        return receive_open(mux, frame, err);
    if (frame->type == FRAME_OOB && frame->channel == 0) {
        mux->events->oob(mux->ctx, frame->payload, frame->length);
        return 0;
    }
    if (!was_opened(mux, frame->channel))
        return fail(err, ERR_INTERNAL, "channel %u was never opened", frame->channel);

    struct channel **found = tfind(&frame->channel, &mux->channels, compare_ids);
    if (!found || (*found)->was_reset)
        return 0; /* sent before the peer learned that we had closed the channel */
    struct channel *channel = *found;

    switch (frame->type) {
    case FRAME_DATA:
        return receive_data(channel, frame, err);
    case FRAME_END:
        return receive_end(channel, frame, err);
    case FRAME_RESET:
        return receive_reset(channel, frame, err);
    case FRAME_CREDIT:
        return receive_credit(channel, frame, err);
    default:
        if (channel->events && channel->events->oob)
            channel->events->oob(channel->ctx, frame->payload, frame->length);
        return 0;
    }
}

static int receive_header(struct mux *mux, struct error *err)
{
    struct frame_header header;
    memcpy(&header, mux->input.data, sizeof header);
    buffer_drop(&mux->input, sizeof header);
    struct frame *frame = &mux->arriving;
    *frame = (struct frame){ .type = be32toh(header.type_and_length) >> 24,
                             .length = be32toh(header.type_and_length) & 0xffffff,
                             .channel = be32toh(header.channel) };
    if (frame->type < FRAME_OPEN || frame->type > FRAME_OOB)
        return fail(err, ERR_INTERNAL, "a frame had the unknown type %d", frame->type);
    if (frame->length > max_payload(frame->type))
        return fail(err, ERR_INTERNAL, "a frame had %zu bytes", frame->length);
    return 0;
}

/* DATA is delivered as it arrives, without copying. Other frames are buffered until complete. */
static int receive_payload(struct mux *mux, const char *bytes, size_t length, struct error *err)
{
    struct frame frame = mux->arriving;
    mux->arriving.length -= length;
    if (mux->arriving.length == 0)
        mux->arriving.type = 0;
    if (frame.type == FRAME_DATA)
        return receive(mux, &(struct frame){ FRAME_DATA, frame.channel, bytes, length }, err);

    buffer_append(&mux->input, bytes, length);
    if (mux->arriving.type)
        return 0;
    frame.payload = buffer_text(&mux->input);
    frame.length = mux->input.length;
    int result = receive(mux, &frame, err);
    buffer_drop(&mux->input, frame.length);
    return result;
}

size_t mux_zero_copy_room(struct mux *mux)
{
    struct channel **found = mux->arriving.type == FRAME_DATA
                                 ? tfind(&mux->arriving.channel, &mux->channels, compare_ids)
                                 : NULL;
    const struct channel *channel = found ? *found : NULL;
    bool is_accepted = channel && channel->events && channel->events->zero_copy &&
                       !channel->was_reset && !channel->end_received;
    return is_accepted ? MIN(mux->arriving.length, channel->window) : 0;
}

int mux_feed(struct mux *mux, const char *bytes, size_t length, struct error *err)
{
    if (!bytes)
        return length > 0 ? receive_payload(mux, NULL, length, err) : 0;
    for (size_t taken; length > 0 || (mux->arriving.type && mux->arriving.length == 0);
         bytes += taken, length -= taken) {
        if (mux->arriving.type) {
            taken = MIN(length, mux->arriving.length);
            if (receive_payload(mux, bytes, taken, err) < 0)
                return -1;
            continue;
        }
        taken = MIN(length, sizeof(struct frame_header) - mux->input.length);
        buffer_append(&mux->input, bytes, taken);
        if (mux->input.length == sizeof(struct frame_header) && receive_header(mux, err) < 0)
            return -1;
    }
    if (mux->output.length > OUTPUT_LIMIT)
        return fail(err, ERR_INTERNAL, "the peer writes but does not read");
    return 0;
}
