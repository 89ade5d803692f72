/* Input: a chunk size, a line with a secret, and a text. Checks that masking in chunks removes the
 * secret and preserves the length. */
#include <ctype.h>

#include "redact/stream_mask.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    size_t size = take_byte(&input) + 1U;
    auto_free char *secret = take_line(&input);
    for (const char *each = secret; *each; each++)
        if (iscntrl((unsigned char)*each) || *each == '*')
            return;
    if (!*secret)
        return;

    __attribute__((cleanup(mask_clear))) struct mask mask = { 0 };
    mask_add(&mask, secret);
    auto_buffer struct buffer chunk = { 0 }, joined = { 0 };
    size_t length = input.length;
    while (input.length > 0) {
        struct buffer next = take_bytes(&input, size);
        buffer_append(&chunk, next.data, next.length);
        mask_apply(&mask, &chunk, input.length == 0);
        check(mask.held.length < mask.longest);
        buffer_move(&joined, &chunk, chunk.length);
    }
    check(joined.length == length);
    check(!memmem(buffer_text(&joined), joined.length, secret, strlen(secret)));
}
