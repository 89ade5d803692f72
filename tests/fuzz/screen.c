/* Flags, the size of a write, then what a program draws. Text stays text, gets no longer, and keeps
 * no escapes; little is held back. */
#include "guest/screen.h"
#include "base/utf8.h"
#include "tests/fuzz/fuzz.h"

static struct buffer draw(struct buffer text, bool terminal, size_t step)
{
    struct screen screen = { .terminal = terminal };
    struct buffer settled = { 0 };
    while (text.length > 0) {
        struct buffer part = take_bytes(&text, utf8_fit_start(text.data, text.length, step));
        screen_write(&screen, part.data, part.length, &settled);
        check(screen.above.length + screen.below.length <= 32 * KIB);
    }
    screen_flush(&screen, &settled);
    return settled;
}

void fuzz(struct buffer input)
{
    uint8_t flags = take_byte(&input);
    size_t step = take_byte(&input) + 4U;
    bool terminal = flags & 1, is_long = flags == 'L'; /* so long that text must be given up */
    auto_buffer struct buffer text = { 0 }, stripped = { 0 };
    do
        utf8_append_repaired(&text, input.data, input.length);
    while (is_long && input.length > 0 && text.length < 20 * KIB);

    auto_buffer struct buffer shown = draw(text, terminal, step);
    escape_strip(&(struct escape){ 0 }, text.data, text.length, &stripped);
    check(!memchr(stripped.data, '\x1b', stripped.length));
    size_t spaces = (text.length - stripped.length) / 3; /* a move to the right leaves one */
    check(shown.length <= stripped.length + spaces && utf8_is_valid(shown.data, shown.length));
    check(!memchr(buffer_text(&shown), '\x1b', shown.length));
    if (strcspn(buffer_text(&text), "\x1b\r\b") == text.length)
        check(same_bytes(&shown, &text));
    if (!is_long) {
        auto_buffer struct buffer at_once = draw(text, terminal, SIZE_MAX);
        check(same_bytes(&shown, &at_once));
    }
}
