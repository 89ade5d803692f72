#include "guest/screen.h"

#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"

#define ESC '\x1b'
/* How far back a program can redraw. */
#define HELD_BYTES (8 * KIB)
#define MAX_MOVE 64
#define MAX_SEQUENCE 2048

enum {
    NOT_A_SEQUENCE = -1,
    SWALLOWED = 0
};

static int escape_begin(struct escape *escape, unsigned char byte)
{
    if (byte == '[')
        escape->state = ESCAPE_CONTROL;
    else if (byte == ']')
        escape->state = ESCAPE_STRING;
    else
        escape->state = byte < '0' ? ESCAPE_CHARSET : ESCAPE_NONE;
    return SWALLOWED;
}

/* Returns one of the two above, or the letter that ends a control sequence. A sequence that is cut
 * short must not swallow the text after it. */
static int escape_step(struct escape *escape, unsigned char byte)
{
    if (byte == ESC) {
        *escape = (struct escape){ .state = ESCAPE_BEGUN };
        return SWALLOWED;
    }
    bool belongs = escape->state == ESCAPE_STRING ? byte != '\n' : byte >= ' ' && byte <= '~';
    bool too_long =
        ++escape->length > MAX_SEQUENCE && (byte & 0xc0) != 0x80; /* not in a character */
    if (!belongs || too_long)
        escape->state = ESCAPE_NONE;

    switch (escape->state) {
    case ESCAPE_NONE:
        return NOT_A_SEQUENCE;
    case ESCAPE_BEGUN:
        return escape_begin(escape, byte);
    case ESCAPE_CONTROL:
        if (byte >= '0' && byte <= '9')
            escape->number = MIN(escape->number * 10 + byte - '0', MAX_MOVE);
        escape->state = byte >= '@' ? ESCAPE_NONE : ESCAPE_CONTROL;
        return byte >= '@' ? byte : SWALLOWED;
    default:
        if (escape->state == ESCAPE_CHARSET || byte == '\a')
            escape->state = ESCAPE_NONE;
        return SWALLOWED;
    }
}

void escape_strip(struct escape *escape, const char *bytes, size_t length, struct buffer *into)
{
    char *kept = buffer_reserve(into, length);
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        if (escape_step(escape, (unsigned char)bytes[i]) == NOT_A_SEQUENCE)
            kept[count++] = bytes[i];
    buffer_commit(into, count);
}

static size_t last_row_start(const struct buffer *text)
{
    const char *newline = memrchr(buffer_text(text), '\n', text->length);
    return newline ? (size_t)(newline - text->data) + 1 : 0;
}

/* Moves the last row of one buffer, with the newline before it, to the end of the other. */
static bool move_row(struct buffer *from, struct buffer *to)
{
    size_t start = last_row_start(from);
    if (start == 0)
        return false;
    buffer_append(to, from->data + start - 1, from->length - start + 1);
    buffer_truncate(from, start - 1);
    return true;
}

static void move_cursor(struct screen *screen, bool up, unsigned rows)
{
    struct buffer *from = up ? &screen->above : &screen->below;
    struct buffer *to = up ? &screen->below : &screen->above;
    while (rows-- > 0 && move_row(from, to))
        screen->returned = screen->redrawn = true;
}

static void erase_row(struct screen *screen)
{
    buffer_truncate(&screen->above, last_row_start(&screen->above));
    screen->returned = false;
    screen->redrawn = true;
}

static void erase_character(struct screen *screen)
{
    struct buffer *text = &screen->above;
    if (screen->returned || text->length == 0 || text->data[text->length - 1] == '\n')
        return;
    buffer_truncate(text, text->length - 1);
    buffer_truncate(text, text->length - utf8_unfinished(text->data, text->length));
    screen->redrawn = true;
}

static void move_right(struct screen *screen)
{
    const struct buffer *text = &screen->above;
    if (!screen->returned && text->length > 0 && text->data[text->length - 1] != ' ')
        buffer_puts(&screen->above, " ");
    screen->returned = false;
}

static void obey(struct screen *screen, int letter, unsigned number)
{
    if (letter == 'A' || letter == 'F' || letter == 'B' || letter == 'E')
        move_cursor(screen, letter == 'A' || letter == 'F', number ?: 1);
    else if (letter == 'G' && number <= 1)
        screen->returned = true;
    else if (letter == 'G' || letter == 'C')
        move_right(screen);
    else if (letter == 'D')
        for (unsigned i = 0; i < MAX(number, 1); i++)
            erase_character(screen);
    else if (letter == 'K' ? number > 0 || screen->returned : letter == 'J' && screen->returned)
        erase_row(screen);
    if (letter == 'J')
        buffer_truncate(&screen->below, 0);
}

static void put_newline(struct screen *screen)
{
    if (screen->below.length > 0) {
        move_cursor(screen, false, 1);
        return;
    }
    bool is_data = screen->returned && !screen->redrawn && !screen->terminal;
    buffer_puts(&screen->above, is_data ? "\r\n" : "\n");
    screen->returned = screen->redrawn = false;
}

static void put_byte(struct screen *screen, char byte)
{
    int letter = escape_step(&screen->escape, (unsigned char)byte);
    if (letter != NOT_A_SEQUENCE) {
        obey(screen, letter, screen->escape.number);
    } else if (byte == '\n') {
        put_newline(screen);
    } else if (byte == '\r') {
        screen->returned = true;
    } else if (byte == '\b') {
        erase_character(screen);
    } else {
        if (screen->returned)
            erase_row(screen);
        buffer_append(&screen->above, &byte, 1);
    }
}

/* Nearly all output is like this, and is taken in one piece. */
static bool is_plain(const struct screen *screen, const char *bytes, size_t length)
{
    return !screen->returned && !screen->redrawn && screen->escape.state == ESCAPE_NONE &&
           screen->below.length == 0 && !memchr(bytes, ESC, length) &&
           !memchr(bytes, '\r', length) && !memchr(bytes, '\b', length);
}

static void give_up(struct screen *screen, size_t length, struct buffer *settled)
{
    buffer_append(settled, screen->above.data, length);
    buffer_drop(&screen->above, length);
}

static void keep_within_bounds(struct screen *screen, struct buffer *settled)
{
    struct buffer *text = &screen->above;
    while (screen->below.length > 2 * HELD_BYTES)
        move_cursor(screen, false, MAX_MOVE);
    if (text->length <= 2 * HELD_BYTES)
        return;
    size_t cut = text->length - HELD_BYTES;
    const char *newline = memchr(text->data + cut, '\n', HELD_BYTES);
    give_up(screen,
            newline ? (size_t)(newline - text->data) + 1 : cut - utf8_unfinished(text->data, cut),
            settled);
}

void screen_write(struct screen *screen, const char *bytes, size_t length, struct buffer *settled)
{
    if (is_plain(screen, bytes, length)) {
        buffer_append(&screen->above, bytes, length);
        keep_within_bounds(screen, settled);
        return;
    }
    for (size_t i = 0; i < length; i++) {
        put_byte(screen, bytes[i]);
        keep_within_bounds(screen, settled);
    }
}

void screen_settle(struct screen *screen, struct buffer *settled)
{
    if (screen->returned || screen->redrawn)
        give_up(screen, last_row_start(&screen->above), settled);
    else
        screen_flush(screen, settled);
}

/* A bar that is to leave no trace writes spaces over itself. */
static void trim_wiped_row(struct screen *screen)
{
    size_t start = last_row_start(&screen->above);
    if (screen->redrawn &&
        strspn(buffer_text(&screen->above) + start, " ") == screen->above.length - start)
        buffer_truncate(&screen->above, start);
}

void screen_flush(struct screen *screen, struct buffer *settled)
{
    while (move_row(&screen->below, &screen->above))
        ;
    trim_wiped_row(screen);
    give_up(screen, screen->above.length, settled);
    buffer_clear(&screen->above);
    buffer_clear(&screen->below);
}
