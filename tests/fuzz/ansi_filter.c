/* Input: flags, a write size, then terminal output. Checks that the result is valid UTF-8 and no
 * longer than the input, that lost letters are reported, and that buffering is bounded. */
#include <ctype.h>

#include "base/utf8.h"
#include "guest/exec/output/ansi_filter.h"
#include "tests/fuzz/fuzz.h"

static struct buffer draw(struct buffer text, bool terminal, size_t step, bool *dropped)
{
    struct screen screen = { .terminal = terminal };
    struct buffer output = { 0 };
    while (text.length > 0) {
        struct buffer part = take_bytes(&text, utf8_fit_start(text.data, text.length, step));
        screen_write(&screen, part.data, part.length, &output);
        check(screen.above.length + screen.below.length <= 32 * KIB);
    }
    screen_flush(&screen, &output);
    *dropped = screen.dropped;
    return output;
}

/* Returns a set rather than a count, since a line that is redrawn unchanged is shown once. */
static uint32_t letters_in(const struct buffer *text)
{
    uint32_t letters = 0;
    for (size_t i = 0; i < text->length; i++)
        if (islower((unsigned char)text->data[i]))
            letters |= 1U << (text->data[i] - 'a');
    return letters;
}

void fuzz(struct buffer input)
{
    uint8_t flags = take_byte(&input);
    size_t step = take_byte(&input) + 4U;
    bool terminal = flags & 1, is_long = flags == 'L'; /* long enough to overflow the buffer */
    auto_buffer struct buffer text = { 0 }, stripped = { 0 };
    do
        utf8_append_repaired(&text, input.data, input.length);
    while (is_long && input.length > 0 && text.length < 20 * KIB);

    bool dropped;
    auto_buffer struct buffer shown = draw(text, terminal, step, &dropped);
    escape_strip(&(struct escape){ 0 }, text.data, text.length, &stripped);
    check(!memchr(stripped.data, '\x1b', stripped.length));
    check(shown.length <= text.length && utf8_is_valid(shown.data, shown.length));
    if (strlen(buffer_text(&text)) == text.length) { /* escapes near a NUL are not interpreted */
        check(!memchr(buffer_text(&shown), '\x1b', shown.length));
        check(dropped || letters_in(&shown) == letters_in(&stripped));
    }
    if (strcspn(buffer_text(&text), "\x1b\r\b") == text.length)
        check(same_bytes(&shown, &text));
    if (!is_long) {
        auto_buffer struct buffer at_once = draw(text, terminal, SIZE_MAX, &dropped);
        check(same_bytes(&shown, &at_once));
    }
}
