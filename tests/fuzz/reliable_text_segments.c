/* Input: length-prefixed reliable_text segments, from a hostile peer whose checksums are valid.
 * Checks that the offsets stay consistent with the buffered bytes. */
#include <endian.h>

#include "base/base64.h"
#include "base/hash.h"
#include "tests/fuzz/fuzz.h"
#include "wire/reliable_text.h"

void fuzz(struct buffer input)
{
    __attribute__((cleanup(reliable_text_clear))) struct reliable_text stream = { 0 };
    auto_buffer struct buffer unsent = { 0 }, received = { 0 };
    for (uint64_t written = 0; input.length > 0;) {
        size_t length = take_byte(&input);
        struct buffer body = take_bytes(&input, length);
        uint64_t checksum = htobe64(hash_bytes(body.data, body.length));
        auto_buffer struct buffer segment = { 0 }, line = { 0 };
        buffer_append(&segment, &checksum, sizeof checksum);
        buffer_append(&segment, body.data, body.length);
        base64_encode(&line, segment.data, segment.length);
        buffer_puts(&line, "\n");

        size_t before = received.length;
        reliable_text_feed(&stream, line.data, line.length, &received);
        check(stream.received == received.length && received.length - before <= body.length);
        check(stream.acked <= stream.sent && stream.sent <= written);
        check(stream.acked + stream.unacked.length == written);

        buffer_append(&unsent, body.data, body.length);
        written += body.length;
        buffer_clear(reliable_text_output(&stream, &unsent));
        reliable_text_rewind(&stream);
    }
}
