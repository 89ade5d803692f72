/* A reliable stream over lossy text: theory of operation.
 *
 * Hosted providers carry the stream as a command's input and output. After a reconnection, text
 * may be missing or repeated. The remedy is a small go-back-N protocol, the same on both sides.
 *
 * Sending. Data is cut into segments, each one line of base64 with a checksum, its offset in the
 * stream and a cumulative ack. Data stays in `unacked` until the peer acknowledges it, and at most
 * WINDOW bytes wait there. These always hold:
 *
 *     acked <= sent <= acked + unacked.length
 *
 * Receiving. Only the bytes that continue the stream at `received` are delivered, so data arrives
 * exactly once and in order. A repeat is trimmed, and a damaged line is ignored. A segment beyond
 * `received` is dropped and sets `has_gap`: nothing is buffered out of order.
 *
 * Acks. Every segment carries one, and an empty segment is sent if there is no data to carry it.
 * An empty segment is never acknowledged, or the two sides would exchange acks for ever.
 *
 * Recovery. This module has no timers and never retransmits by itself. When the owner sees
 * `has_gap` or a stall, it reconnects the transport, and both sides call reliable_text_rewind. Loss
 * of the last segment leaves no visible gap. A ping exposes it, since the answer has an offset.
 *
 * The checksum detects accidents only. A hostile peer can forge segments, so an ack outside the
 * range above is ignored, and a line is cut off at MAX_LINE. */
#include "wire/reliable_text.h"

#include <endian.h>
#include <string.h>

#include "base/base64.h"
#include "base/hash.h"
#include "base/memory.h"

#define WINDOW (2 * MIB)
#define DELAYED_ACK_BYTES (256 * KIB)
#define MAX_SEGMENT (24 * KIB)
#define MAX_LINE (2 * MAX_SEGMENT)
#define PING "\n#ping\n"

/* A segment is this header, big-endian, followed by its payload. Each is sent as one line of
 * base64. */
struct segment_header {
    uint64_t checksum; /* of the rest of the segment; a loss can join two lines */
    uint64_t offset;   /* of the payload in the sender's stream */
    uint64_t received; /* the ack: how many bytes the sender has received */
};

static uint64_t checksum_of(const struct buffer *segment)
{
    size_t skipped = offsetof(struct segment_header, offset);
    return htobe64(hash_bytes(segment->data + skipped, segment->length - skipped));
}

static void send_segment(struct reliable_text *stream, size_t length)
{
    struct segment_header header = { 0, htobe64(stream->sent), htobe64(stream->received) };
    auto_buffer struct buffer segment = { 0 };
    buffer_append(&segment, &header, sizeof header);
    buffer_append(&segment, buffer_text(&stream->unacked) + (stream->sent - stream->acked), length);
    header.checksum = checksum_of(&segment);
    memcpy(segment.data, &header, sizeof header);

    /* The leading newline terminates any partial line that a loss left at the peer. */
    buffer_puts(&stream->output, "\n");
    base64_encode(&stream->output, segment.data, segment.length);
    buffer_puts(&stream->output, "\n");
    stream->sent += length;
    stream->last_ack_sent = stream->received;
    stream->owes_ack = false;
}

struct buffer *reliable_text_output(struct reliable_text *stream, struct buffer *bytes)
{
    size_t taken = MIN(bytes->length, WINDOW - stream->unacked.length);
    buffer_append(&stream->unacked, bytes->data, taken);
    buffer_drop(bytes, taken);

    while (stream->output.length < MIB) {
        size_t unsent = stream->acked + stream->unacked.length - stream->sent;
        if (unsent == 0 && !stream->owes_ack)
            break;
        send_segment(stream, MIN(unsent, MAX_SEGMENT));
    }
    return &stream->output;
}

static void receive_ack(struct reliable_text *stream, uint64_t received)
{
    if (received <= stream->acked || received - stream->acked > stream->unacked.length)
        return;
    buffer_drop(&stream->unacked, received - stream->acked);
    stream->acked = received;
    stream->sent = MAX(stream->sent, received);
}

static void receive_payload(struct reliable_text *stream, uint64_t offset, struct buffer *segment,
                            struct buffer *bytes)
{
    stream->has_gap |= offset > stream->received;
    if (offset <= stream->received && stream->received - offset < segment->length) {
        buffer_drop(segment, stream->received - offset);
        buffer_append(bytes, segment->data, segment->length);
        stream->received += segment->length;
    }
    if (stream->delayed_ack)
        stream->owes_ack |= stream->received - stream->last_ack_sent >= DELAYED_ACK_BYTES;
    else
        stream->owes_ack |= segment->length > 0;
}

static bool line_is(const struct buffer *line, const char *between_newlines)
{
    return line->length + 2 == strlen(between_newlines) &&
           memcmp(line->data, between_newlines + 1, line->length) == 0;
}

/* Damaged lines are ignored, and so is the payload of a segment that follows a gap. */
static void receive_line(struct reliable_text *stream, struct buffer *bytes)
{
    auto_buffer struct buffer segment = { 0 };
    struct segment_header header;
    stream->peer_has_ended |= line_is(&stream->line, RELIABLE_TEXT_END);
    stream->owes_ack |= line_is(&stream->line, PING);
    if (!base64_decode(&segment, stream->line.data, stream->line.length) ||
        segment.length < sizeof header)
        return;
    memcpy(&header, segment.data, sizeof header);
    if (header.checksum != checksum_of(&segment))
        return;
    buffer_drop(&segment, sizeof header);
    receive_ack(stream, be64toh(header.received));
    receive_payload(stream, be64toh(header.offset), &segment, bytes);
}

void reliable_text_feed(struct reliable_text *stream, const char *text, size_t length,
                        struct buffer *bytes)
{
    for (size_t at = 0; at < length;) {
        const char *newline = memchr(text + at, '\n', length - at);
        size_t span = newline ? (size_t)(newline - text) - at : length - at;
        buffer_append(&stream->line, text + at, MIN(span, MAX_LINE - stream->line.length));
        at += span + 1;
        if (newline) {
            receive_line(stream, bytes);
            buffer_truncate(&stream->line, 0);
        }
    }
}

bool reliable_text_is_waiting(const struct reliable_text *stream)
{
    return stream->unacked.length > 0;
}

void reliable_text_ping(struct reliable_text *stream)
{
    buffer_puts(&stream->output, PING);
}

void reliable_text_rewind(struct reliable_text *stream)
{
    buffer_clear(&stream->output);
    stream->sent = stream->acked;
    stream->owes_ack = true;
    stream->has_gap = false;
}

void reliable_text_clear(struct reliable_text *stream)
{
    buffer_clear(&stream->unacked);
    buffer_clear(&stream->line);
    buffer_clear(&stream->output);
}
