#include "backends/common/mounts/git_config.h"

#include <ctype.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

/* No section that git knows is longer. The bound keeps the work linear. */
#define MAX_SECTION 64

struct reader {
    const char *next, *end;
};

static int peek(const struct reader *reader)
{
    return reader->next < reader->end ? (unsigned char)*reader->next : EOF;
}

/* CRLF and the end of the text both read as a newline. */
static char take(struct reader *reader)
{
    if (peek(reader) == EOF)
        return '\n';
    char byte = *reader->next++;
    if (byte == '\r' && peek(reader) == '\n')
        return *reader->next++;
    return byte;
}

static void skip_line(struct reader *reader)
{
    while (take(reader) != '\n')
        ;
}

static void read_name(struct reader *reader, struct buffer *into)
{
    while (isalnum(peek(reader)) || peek(reader) == '-')
        buffer_append(into, &(char){ (char)tolower(take(reader)) }, 1);
}

static void read_section(struct reader *reader, struct buffer *section)
{
    buffer_clear(section);
    read_name(reader, section);
    buffer_truncate(section, MIN(section->length, MAX_SECTION));
    bool is_quoted = false;
    for (char byte; (byte = take(reader)) != '\n' && (is_quoted || byte != ']');)
        if (byte == '"')
            is_quoted = !is_quoted;
        else if (byte == '\\')
            take(reader);
}

static void read_escape(struct reader *reader, struct buffer *value)
{
    char byte = take(reader);
    const char *meaning = byte == 'n' ? "\n" : byte == 't' ? "\t" : byte == 'b' ? "\b" : &byte;
    if (byte != '\n') /* an escaped newline continues the value on the next line */
        buffer_append(value, meaning, 1);
}

static void read_value(struct reader *reader, struct buffer *value)
{
    size_t length = 0; /* without trailing space */
    bool is_quoted = false;
    for (char byte; (byte = take(reader)) != '\n';) {
        if (!is_quoted && (byte == '#' || byte == ';')) {
            skip_line(reader);
            break;
        }
        if (!is_quoted && (byte == ' ' || byte == '\t' || byte == '\r')) {
            if (value->length > 0)
                buffer_append(value, &byte, 1);
            continue;
        }
        if (byte == '"')
            is_quoted = !is_quoted;
        else if (byte == '\\')
            read_escape(reader, value);
        else
            buffer_append(value, &byte, 1);
        length = value->length;
    }
    buffer_truncate(value, length);
}

static void read_setting(struct reader *reader, const char *section, git_setting_cb *visit,
                         void *ctx)
{
    auto_buffer struct buffer name = { 0 }, value = { 0 };
    buffer_printf(&name, "%s.", section);
    read_name(reader, &name);
    while (peek(reader) == ' ' || peek(reader) == '\t')
        take(reader);
    if (peek(reader) == '=') {
        take(reader);
        read_value(reader, &value);
    } else {
        buffer_puts(&value, "true");
    }
    visit(ctx, name.data, buffer_text(&value));
}

void git_config_parse(const char *text, size_t length, git_setting_cb *visit, void *ctx)
{
    struct reader reader = { text, text + length };
    auto_buffer struct buffer section = { 0 };
    while (peek(&reader) != EOF) {
        if (isalpha(peek(&reader))) {
            read_setting(&reader, buffer_text(&section), visit, ctx);
            continue;
        }
        char byte = take(&reader);
        if (byte == '[')
            read_section(&reader, &section);
        else if (byte == '#' || byte == ';')
            skip_line(&reader);
    }
}
