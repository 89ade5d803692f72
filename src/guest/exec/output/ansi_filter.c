/* Text is kept unless there is evidence that it was progress. When the cursor returns to the start
 * of a row and more is written, the new frame is appended after a carriage return: "OLD\rNEW". Once
 * NEW is complete, progress.c judges the pair, and OLD is removed only if it is an outdated
 * version. So a file with CR line ends comes through byte for byte, and a progress bar takes one
 * line.
 *
 * Near a NUL, the output is binary or UTF-16, where control bytes are parts of other characters.
 * Nothing is interpreted there. */
#include "guest/exec/output/ansi_filter.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"

#define ESC '\x1b'
/* How far back a program can redraw. */
#define HELD_BYTES (8 * KIB)
#define MAX_MOVE 64
#define MAX_SEQUENCE 2048
/* UTF-16 has a NUL beside each newline, but a line may have none between them. */
#define BINARY_LINES 2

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

/* Returns NOT_A_SEQUENCE, SWALLOWED, or the letter that ends a control sequence. A sequence that is
 * cut short must not swallow the text after it. */
static int escape_step(struct escape *escape, unsigned char byte)
{
    if (byte == ESC) {
        *escape = (struct escape){ .state = ESCAPE_BEGUN };
        return SWALLOWED;
    }
    bool belongs = escape->state == ESCAPE_STRING ? byte != '\n' : byte >= ' ' && byte <= '~';
    bool too_long =
        /* Never give up on a sequence in the middle of a UTF-8 character. */
        ++escape->length > MAX_SEQUENCE && (byte & 0xc0) != 0x80;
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

/* The frame that ends at this offset. False if it is too long to be progress. */
static bool find_frame(const struct ansi_filter *filter, size_t end, struct frame *frame)
{
    const char *text = buffer_text(&filter->above);
    size_t start = end;
    while (start > 0 && text[start - 1] != '\n' && text[start - 1] != '\r' &&
           end - start <= PROGRESS_MAX_LINE)
        start--;
    *frame = (struct frame){ text + start, end - start };
    return frame->length <= PROGRESS_MAX_LINE;
}

static bool is_at_frame_start(const struct ansi_filter *filter)
{
    const struct buffer *text = &filter->above;
    return text->length == 0 || text->data[text->length - 1] == '\n' ||
           text->data[text->length - 1] == '\r';
}

static bool shows_meter(const struct ansi_filter *filter)
{
    struct frame frame;
    return find_frame(filter, filter->above.length, &frame) && progress_is_meter(frame);
}

static bool is_blank(struct frame frame)
{
    return progress_is_repeated(frame, (struct frame){ "", 0 });
}

/* Whether `old` is to be removed. Sets `dropped` if that loses text. */
static bool is_superseded(struct ansi_filter *filter, struct frame old, struct frame new,
                          enum redraw redraw)
{
    if (is_blank(old))
        return redraw != REDRAW_RETURN || filter->redrawn || filter->terminal ||
               progress_is_meter(new);
    bool is_repeated = progress_is_repeated(old, new);
    if (!(is_repeated && redraw != REDRAW_RETURN) && !progress_is_outdated(old, new, redraw))
        return false;
    filter->dropped |= !is_repeated;
    return true;
}

/* The last frame is complete: decides whether the one before it stays. */
static void resolve_overlay(struct ansi_filter *filter)
{
    struct buffer *text = &filter->above;
    enum redraw redraw = filter->overlay;
    struct frame old, new;
    filter->overlay = REDRAW_NONE;
    if (redraw == REDRAW_NONE || !find_frame(filter, text->length, &new) ||
        new.length + filter->gap > text->length ||
        !find_frame(filter, text->length - new.length - filter->gap, &old) ||
        !is_superseded(filter, old, new, redraw))
        return;
    size_t start = (size_t)(old.bytes - text->data);
    memmove(text->data + start, new.bytes, new.length);
    buffer_truncate(text, start + new.length);
    filter->redrawn = true;
}

static void append_returns(struct ansi_filter *filter, unsigned count)
{
    memset(buffer_reserve(&filter->above, count), '\r', count);
    buffer_commit(&filter->above, count);
    filter->returns = 0;
    filter->pending = REDRAW_NONE;
    filter->erased = false;
}

static void begin_frame(struct ansi_filter *filter)
{
    filter->overlay = filter->pending;
    filter->gap = MAX(filter->returns, 1);
    append_returns(filter, filter->gap);
}

static void return_cursor(struct ansi_filter *filter, enum redraw redraw)
{
    resolve_overlay(filter);
    if (filter->pending != REDRAW_REVISIT) /* a finished line stays one, however it is erased */
        filter->pending = MAX(filter->pending, redraw);
}

static void put_return(struct ansi_filter *filter)
{
    return_cursor(filter, REDRAW_RETURN);
    if (++filter->returns == MAX_MOVE)
        begin_frame(filter);
}

/* Called when no more text is coming for this row, or none before it is shown. */
static void finish_row(struct ansi_filter *filter)
{
    if (filter->erased)
        begin_frame(filter);
    resolve_overlay(filter);
    if (filter->pending == REDRAW_RETURN && !filter->redrawn && !filter->terminal)
        append_returns(filter, filter->returns);
    filter->returns = 0;
}

static void move_cursor(struct ansi_filter *filter, bool up, unsigned rows)
{
    struct buffer *from = up ? &filter->above : &filter->below;
    struct buffer *to = up ? &filter->below : &filter->above;
    filter->redrawn = true;
    finish_row(filter);
    while (rows-- > 0 && move_row(from, to))
        filter->pending = REDRAW_REVISIT;
}

static void erase_row(struct ansi_filter *filter)
{
    return_cursor(filter, REDRAW_ERASE);
    filter->erased = filter->pending == REDRAW_ERASE;
}

static bool ends_with_spinner(const struct buffer *text)
{
    return strchr("|/-\\", text->data[text->length - 1]) &&
           (text->length == 1 || !isalnum((unsigned char)text->data[text->length - 2]));
}

/* A backspace erases only in a spinner or a meter. Elsewhere it stays in the text. */
static void put_backspace(struct ansi_filter *filter)
{
    struct buffer *text = &filter->above;
    if (filter->pending != REDRAW_NONE && filter->pending != REDRAW_RETURN)
        return;
    if ((filter->redrawn || filter->terminal) && is_at_frame_start(filter))
        return;
    if (filter->pending == REDRAW_RETURN)
        begin_frame(filter);
    if (is_at_frame_start(filter) ||
        !(filter->redrawn || ends_with_spinner(text) || shows_meter(filter))) {
        buffer_puts(text, "\b");
        return;
    }
    filter->dropped |= text->data[text->length - 1] != ' ';
    filter->redrawn = true;
    buffer_truncate(text, text->length - 1);
    buffer_truncate(text, text->length - utf8_unfinished(text->data, text->length));
}

static void move_left(struct ansi_filter *filter, unsigned columns)
{
    struct frame frame;
    find_frame(filter, filter->above.length, &frame);
    if (columns >= MIN(frame.length, MAX_MOVE)) {
        return_cursor(filter, REDRAW_ERASE);
        return;
    }
    do
        put_backspace(filter);
    while (--columns > 0 && filter->redrawn);
}

static void move_right(struct ansi_filter *filter)
{
    const struct buffer *text = &filter->above;
    if (filter->erased)
        begin_frame(filter);
    if (filter->pending == REDRAW_NONE && !is_at_frame_start(filter) &&
        text->data[text->length - 1] != ' ')
        buffer_puts(&filter->above, " ");
    filter->pending = REDRAW_NONE;
    filter->returns = 0;
}

static void apply_control(struct ansi_filter *filter, int letter, unsigned number)
{
    bool has_returned = filter->pending != REDRAW_NONE;
    if (letter == 'A' || letter == 'F' || letter == 'B' || letter == 'E')
        move_cursor(filter, letter == 'A' || letter == 'F', number ?: 1);
    else if (letter == 'G' && number <= 1)
        return_cursor(filter, REDRAW_ERASE);
    else if (letter == 'G' || letter == 'C')
        move_right(filter);
    else if (letter == 'D')
        move_left(filter, number ?: 1);
    else if (letter == 'K' ? number > 0 || has_returned : letter == 'J' && has_returned)
        erase_row(filter);
}

static void put_newline(struct ansi_filter *filter)
{
    if (filter->below.length > 0) {
        move_cursor(filter, false, 1);
        return;
    }
    finish_row(filter);
    buffer_puts(&filter->above, "\n");
    filter->pending = REDRAW_NONE;
    filter->redrawn = false;
}

static bool ends_with_backspace(const struct buffer *text)
{
    return text->length > 0 && text->data[text->length - 1] == '\b';
}

/* Manual pages make bold text as "x\bx", and underline it as "_\bx". */
static void undo_overstrike(struct buffer *text, char byte)
{
    if (text->length >= 2 && ends_with_backspace(text) && isgraph((unsigned char)byte) &&
        (text->data[text->length - 2] == byte || text->data[text->length - 2] == '_'))
        buffer_truncate(text, text->length - 2);
}

static void put_text(struct ansi_filter *filter, char byte)
{
    if (filter->pending != REDRAW_NONE)
        begin_frame(filter);
    undo_overstrike(&filter->above, byte);
    buffer_append(&filter->above, &byte, 1);
}

static void move_to_bottom(struct ansi_filter *filter)
{
    finish_row(filter);
    while (move_row(&filter->below, &filter->above))
        ;
}

/* UTF-16 starts with 0xff or 0xfe, which UTF-8 never has. */
static bool is_binary(char byte)
{
    return byte == '\0' || (unsigned char)byte >= 0xfe;
}

/* Returns whether this byte is passed on untouched. */
static bool track_binary(struct ansi_filter *filter, char byte)
{
    bool was_binary = filter->binary_lines > 0;
    if (is_binary(byte))
        filter->binary_lines = BINARY_LINES;
    else if (byte == '\n' && was_binary)
        filter->binary_lines--;
    return was_binary || filter->binary_lines > 0;
}

static void put_binary(struct ansi_filter *filter, char byte)
{
    filter->dropped |= filter->escape.state != ESCAPE_NONE;
    filter->escape.state = ESCAPE_NONE;
    filter->overlay = REDRAW_NONE;
    filter->redrawn = false;
    append_returns(filter, filter->returns);
    move_to_bottom(filter);
    buffer_append(&filter->above, &byte, 1);
}

static void put_byte(struct ansi_filter *filter, char byte)
{
    if (track_binary(filter, byte)) {
        put_binary(filter, byte);
        return;
    }
    bool was_in_string = filter->escape.state == ESCAPE_STRING;
    int letter = escape_step(&filter->escape, (unsigned char)byte);
    if (letter != NOT_A_SEQUENCE) {
        apply_control(filter, letter, filter->escape.number);
        return;
    }
    filter->dropped |= was_in_string; /* it was never terminated, so it may have been text */
    if (byte == '\n')
        put_newline(filter);
    else if (byte == '\r')
        put_return(filter);
    else if (byte == '\b')
        put_backspace(filter);
    else
        put_text(filter, byte);
}

/* The fast path: nearly all output has no control characters, and is appended in one piece. */
static bool is_plain(const struct ansi_filter *filter, const char *bytes, size_t length)
{
    return filter->pending == REDRAW_NONE && filter->overlay == REDRAW_NONE && !filter->redrawn &&
           filter->escape.state == ESCAPE_NONE && filter->below.length == 0 &&
           !ends_with_backspace(&filter->above) && !memchr(bytes, ESC, length) &&
           !memchr(bytes, '\r', length) && !memchr(bytes, '\b', length);
}

/* Only the last lines of plain text can affect what follows. */
static void track_binary_in(struct ansi_filter *filter, const char *bytes, size_t length)
{
    unsigned lines = 0;
    for (; lines < BINARY_LINES; lines++) {
        const char *newline = memrchr(bytes, '\n', length), *line = newline ?: bytes;
        size_t rest = length - (size_t)(line - bytes);
        bool has_binary =
            memchr(line, 0, rest) || memchr(line, 0xfe, rest) || memchr(line, 0xff, rest);
        if (has_binary)
            filter->binary_lines = BINARY_LINES;
        if (has_binary || !newline)
            break;
        length -= rest;
    }
    filter->binary_lines -= MIN(lines, filter->binary_lines);
}

static void emit(struct ansi_filter *filter, size_t length, struct buffer *stable)
{
    buffer_append(stable, filter->above.data, length);
    buffer_drop(&filter->above, length);
}

static void keep_within_bounds(struct ansi_filter *filter, struct buffer *stable)
{
    struct buffer *text = &filter->above;
    while (filter->below.length > 2 * HELD_BYTES)
        move_cursor(filter, false, MAX_MOVE);
    if (text->length <= 2 * HELD_BYTES)
        return;
    size_t cut = text->length - HELD_BYTES;
    const char *newline = memchr(text->data + cut, '\n', HELD_BYTES);
    emit(filter,
         newline ? (size_t)(newline - text->data) + 1 : cut - utf8_unfinished(text->data, cut),
         stable);
}

void ansi_filter_write(struct ansi_filter *filter, const char *bytes, size_t length,
                       struct buffer *stable)
{
    if (is_plain(filter, bytes, length)) {
        buffer_append(&filter->above, bytes, length);
        track_binary_in(filter, bytes, length);
        keep_within_bounds(filter, stable);
        return;
    }
    for (size_t i = 0; i < length; i++) {
        put_byte(filter, bytes[i]);
        keep_within_bounds(filter, stable);
    }
}

void ansi_filter_flush_stable(struct ansi_filter *filter, struct buffer *stable)
{
    bool has_returned = filter->pending != REDRAW_NONE || filter->overlay != REDRAW_NONE;
    if (filter->redrawn || (has_returned && shows_meter(filter)))
        emit(filter, last_row_start(&filter->above), stable);
    else
        ansi_filter_flush(filter, stable);
}

/* A progress bar removes itself by writing spaces over its row. */
static void trim_wiped_row(struct ansi_filter *filter)
{
    struct frame frame;
    if (filter->redrawn && find_frame(filter, filter->above.length, &frame) && is_blank(frame))
        buffer_truncate(&filter->above, filter->above.length - frame.length);
}

void ansi_filter_flush(struct ansi_filter *filter, struct buffer *stable)
{
    move_to_bottom(filter);
    filter->dropped |= filter->escape.state == ESCAPE_STRING;
    trim_wiped_row(filter);
    emit(filter, filter->above.length, stable);
    buffer_clear(&filter->above);
    buffer_clear(&filter->below);
}
