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

/* A line is the base64 of this, big-endian, and the bytes after it. */
struct label {
    uint64_t checksum; /* of all that follows it: a loss can splice two lines into one */
    uint64_t offset;   /* of these bytes in the sender's stream */
    uint64_t received; /* how much of the other stream the sender has */
};

static uint64_t checksum_of(const struct buffer *parcel)
{
    size_t skipped = offsetof(struct label, offset);
    return htobe64(hash_bytes(parcel->data + skipped, parcel->length - skipped));
}

static void put_line(struct courier *courier, size_t length)
{
    struct label label = { 0, htobe64(courier->sent), htobe64(courier->received) };
    auto_buffer struct buffer parcel = { 0 };
    buffer_append(&parcel, &label, sizeof label);
    buffer_append(
        &parcel, buffer_text(&courier->unconfirmed) + (courier->sent - courier->confirmed), length);
    label.checksum = checksum_of(&parcel);
    memcpy(parcel.data, &label, sizeof label);

    /* The first newline ends whatever half of a line the peer was left with. */
    buffer_puts(&courier->output, "\n");
    base64_encode(&courier->output, parcel.data, parcel.length);
    buffer_puts(&courier->output, "\n");
    courier->sent += length;
    courier->receipted = courier->received;
    courier->owes_receipt = false;
}

struct buffer *courier_output(struct courier *courier, struct buffer *bytes)
{
    size_t taken = MIN(bytes->length, WINDOW - courier->unconfirmed.length);
    buffer_append(&courier->unconfirmed, bytes->data, taken);
    buffer_drop(bytes, taken);

    while (courier->output.length < MIB) {
        size_t unsent = courier->confirmed + courier->unconfirmed.length - courier->sent;
        if (unsent == 0 && !courier->owes_receipt)
            break;
        put_line(courier, MIN(unsent, MAX_PARCEL));
    }
    return &courier->output;
}

static void take_receipt(struct courier *courier, uint64_t received)
{
    if (received <= courier->confirmed ||
        received - courier->confirmed > courier->unconfirmed.length)
        return;
    buffer_drop(&courier->unconfirmed, received - courier->confirmed);
    courier->confirmed = received;
    courier->sent = MAX(courier->sent, received);
}

static void take_bytes(struct courier *courier, uint64_t offset, struct buffer *parcel,
                       struct buffer *bytes)
{
    courier->has_gap |= offset > courier->received;
    if (offset <= courier->received && courier->received - offset < parcel->length) {
        buffer_drop(parcel, courier->received - offset);
        buffer_append(bytes, parcel->data, parcel->length);
        courier->received += parcel->length;
    }
    courier->owes_receipt |= courier->is_thrifty
                                 ? courier->received - courier->receipted >= THRIFTY_RECEIPT
                                 : parcel->length > 0;
}

static bool line_is(const struct buffer *line, const char *between_newlines)
{
    return line->length + 2 == strlen(between_newlines) &&
           memcmp(line->data, between_newlines + 1, line->length) == 0;
}

/* A damaged line, or one that comes after a gap, is dropped. */
static void take_line(struct courier *courier, struct buffer *bytes)
{
    auto_buffer struct buffer parcel = { 0 };
    struct label label;
    courier->peer_has_ended |= line_is(&courier->line, COURIER_END);
    courier->owes_receipt |= line_is(&courier->line, PING);
    if (!base64_decode(&parcel, courier->line.data, courier->line.length) ||
        parcel.length < sizeof label)
        return;
    memcpy(&label, parcel.data, sizeof label);
    if (label.checksum != checksum_of(&parcel))
        return;
    buffer_drop(&parcel, sizeof label);
    take_receipt(courier, be64toh(label.received));
    take_bytes(courier, be64toh(label.offset), &parcel, bytes);
}

void courier_feed(struct courier *courier, const char *text, size_t length, struct buffer *bytes)
{
    for (size_t at = 0; at < length;) {
        const char *newline = memchr(text + at, '\n', length - at);
        size_t span = newline ? (size_t)(newline - text) - at : length - at;
        buffer_append(&courier->line, text + at, MIN(span, MAX_LINE - courier->line.length));
        at += span + 1;
        if (newline) {
            take_line(courier, bytes);
            buffer_truncate(&courier->line, 0);
        }
    }
}

bool courier_is_waiting(const struct courier *courier)
{
    return courier->unconfirmed.length > 0;
}

void courier_ping(struct courier *courier)
{
    buffer_puts(&courier->output, PING);
}

void courier_rewind(struct courier *courier)
{
    buffer_clear(&courier->output);
    courier->sent = courier->confirmed;
    courier->owes_receipt = true;
    courier->has_gap = false;
}

void courier_clear(struct courier *courier)
{
    buffer_clear(&courier->unconfirmed);
    buffer_clear(&courier->line);
    buffer_clear(&courier->output);
}
