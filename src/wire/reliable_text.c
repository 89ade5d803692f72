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
#define THRIFTY_RECEIPT (256 * KIB)
#define MAX_PARCEL (24 * KIB)
#define MAX_LINE (2 * MAX_PARCEL)
#define PING "\n#ping\n"

/* A segment is this header, big-endian, followed by its payload. Each is sent as one line of
 * base64. */
struct label {
    uint64_t checksum; /* of the rest of the segment; a loss can join two lines */
    uint64_t offset;   /* of the payload in the sender's stream */
    uint64_t received; /* the ack: how many bytes the sender has received */
};

static uint64_t checksum_of(const struct buffer *parcel)
{
    size_t skipped = offsetof(struct label, offset);
    return htobe64(hash_bytes(parcel->data + skipped, parcel->length - skipped));
}

static void put_line(struct reliable_text *reliable_text, size_t length)
{
    struct label label = { 0, htobe64(reliable_text->sent), htobe64(reliable_text->received) };
    auto_buffer struct buffer parcel = { 0 };
    buffer_append(&parcel, &label, sizeof label);
    buffer_append(&parcel,
                  buffer_text(&reliable_text->unconfirmed) +
                      (reliable_text->sent - reliable_text->confirmed),
                  length);
    label.checksum = checksum_of(&parcel);
    memcpy(parcel.data, &label, sizeof label);

    /* The leading newline terminates any partial line that a loss left at the peer. */
    buffer_puts(&reliable_text->output, "\n");
    base64_encode(&reliable_text->output, parcel.data, parcel.length);
    buffer_puts(&reliable_text->output, "\n");
    reliable_text->sent += length;
    reliable_text->receipted = reliable_text->received;
    reliable_text->owes_receipt = false;
}

struct buffer *reliable_text_output(struct reliable_text *reliable_text, struct buffer *bytes)
{
    size_t taken = MIN(bytes->length, WINDOW - reliable_text->unconfirmed.length);
    buffer_append(&reliable_text->unconfirmed, bytes->data, taken);
    buffer_drop(bytes, taken);

    while (reliable_text->output.length < MIB) {
        size_t unsent =
            reliable_text->confirmed + reliable_text->unconfirmed.length - reliable_text->sent;
        if (unsent == 0 && !reliable_text->owes_receipt)
            break;
        put_line(reliable_text, MIN(unsent, MAX_PARCEL));
    }
    return &reliable_text->output;
}

static void take_receipt(struct reliable_text *reliable_text, uint64_t received)
{
    if (received <= reliable_text->confirmed ||
        received - reliable_text->confirmed > reliable_text->unconfirmed.length)
        return;
    buffer_drop(&reliable_text->unconfirmed, received - reliable_text->confirmed);
    reliable_text->confirmed = received;
    reliable_text->sent = MAX(reliable_text->sent, received);
}

static void take_bytes(struct reliable_text *reliable_text, uint64_t offset, struct buffer *parcel,
                       struct buffer *bytes)
{
    reliable_text->has_gap |= offset > reliable_text->received;
    if (offset <= reliable_text->received && reliable_text->received - offset < parcel->length) {
        buffer_drop(parcel, reliable_text->received - offset);
        buffer_append(bytes, parcel->data, parcel->length);
        reliable_text->received += parcel->length;
    }
    reliable_text->owes_receipt |=
        reliable_text->is_thrifty
            ? reliable_text->received - reliable_text->receipted >= THRIFTY_RECEIPT
            : parcel->length > 0;
}

static bool line_is(const struct buffer *line, const char *between_newlines)
{
    return line->length + 2 == strlen(between_newlines) &&
           memcmp(line->data, between_newlines + 1, line->length) == 0;
}

/* Damaged lines are ignored, and so is the payload of a segment that follows a gap. */
static void take_line(struct reliable_text *reliable_text, struct buffer *bytes)
{
    auto_buffer struct buffer parcel = { 0 };
    struct label label;
    reliable_text->peer_has_ended |= line_is(&reliable_text->line, RELIABLE_TEXT_END);
    reliable_text->owes_receipt |= line_is(&reliable_text->line, PING);
    if (!base64_decode(&parcel, reliable_text->line.data, reliable_text->line.length) ||
        parcel.length < sizeof label)
        return;
    memcpy(&label, parcel.data, sizeof label);
    if (label.checksum != checksum_of(&parcel))
        return;
    buffer_drop(&parcel, sizeof label);
    take_receipt(reliable_text, be64toh(label.received));
    take_bytes(reliable_text, be64toh(label.offset), &parcel, bytes);
}

void reliable_text_feed(struct reliable_text *reliable_text, const char *text, size_t length,
                        struct buffer *bytes)
{
    for (size_t at = 0; at < length;) {
        const char *newline = memchr(text + at, '\n', length - at);
        size_t span = newline ? (size_t)(newline - text) - at : length - at;
        buffer_append(&reliable_text->line, text + at,
                      MIN(span, MAX_LINE - reliable_text->line.length));
        at += span + 1;
        if (newline) {
            take_line(reliable_text, bytes);
            buffer_truncate(&reliable_text->line, 0);
        }
    }
}

bool reliable_text_is_waiting(const struct reliable_text *reliable_text)
{
    return reliable_text->unconfirmed.length > 0;
}

void reliable_text_ping(struct reliable_text *reliable_text)
{
    buffer_puts(&reliable_text->output, PING);
}

void reliable_text_rewind(struct reliable_text *reliable_text)
{
    buffer_clear(&reliable_text->output);
    reliable_text->sent = reliable_text->confirmed;
    reliable_text->owes_receipt = true;
    reliable_text->has_gap = false;
}

void reliable_text_clear(struct reliable_text *reliable_text)
{
    buffer_clear(&reliable_text->unconfirmed);
    buffer_clear(&reliable_text->line);
    buffer_clear(&reliable_text->output);
}
