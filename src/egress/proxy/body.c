#include "egress/proxy/body.h"

#include <strings.h>

#include "base/text.h"

#define MAX_LINE (4 * KIB)
#define MAX_DIGITS 15

int body_begin(struct body *body, const struct http_head *head, enum framing otherwise,
               struct error *err)
{
    const char *coding = http_field(head, "Transfer-Encoding");
    const char *length = http_field(head, "Content-Length");
    if (http_field_count(head, "Transfer-Encoding") + http_field_count(head, "Content-Length") > 1)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "it has more than one Content-Length or Transfer-Encoding");
    if (coding && (head->is_http10 || strcasecmp(coding, "chunked") != 0))
        return fail(err, ERR_INVALID_ARGUMENT, "its Transfer-Encoding is not HTTP/1.1's chunked");
    if (length && (!*length || length[strspn(length, "0123456789")] || strlen(length) > MAX_DIGITS))
        return fail(err, ERR_INVALID_ARGUMENT, "its Content-Length is not a number");

    *body = (struct body){ .framing = coding ? FRAMING_CHUNKED : otherwise };
    if (length)
        *body = (struct body){ .framing = FRAMING_LENGTH, .left = strtoull(length, NULL, 10) };
    body->done = body->framing == FRAMING_LENGTH && body->left == 0;
    return 0;
}

static bool take_chunk_line(struct body *body, const char *line)
{
    bool is_empty = starts_with(line, "\r\n") || line[0] == '\n';
    if (body->next_line == AT_TRAILERS) {
        body->done = is_empty;
        return true;
    }
    if (body->next_line == AT_CHUNK_END) {
        body->next_line = AT_SIZE;
        return is_empty;
    }
    size_t digits = strspn(line, "0123456789abcdefABCDEF");
    body->left = strtoull(line, NULL, 16);
    body->next_line = body->left > 0 ? AT_CHUNK_END : AT_TRAILERS;
    return digits > 0 && digits <= MAX_DIGITS && line[digits] && strchr("; \t\r\n", line[digits]);
}

static void take_content(struct body *body, struct buffer *input, struct buffer *content)
{
    size_t length = MIN(body->left, input->length);
    buffer_move(content, input, length);
    body->left -= length;
}

static bool read_chunks(struct body *body, struct buffer *input, struct buffer *content)
{
    while (!body->done) {
        take_content(body, input, content);
        const char *newline = memchr(buffer_text(input), '\n', MIN(input->length, MAX_LINE));
        if (!newline)
            return input->length < MAX_LINE;
        if (!take_chunk_line(body, input->data))
            return false;
        buffer_drop(input, (size_t)(newline - input->data) + 1);
    }
    return true;
}

int body_read(struct body *body, struct byte_queue *from, struct buffer *content, struct error *err)
{
    if (body->framing == FRAMING_CLOSE) {
        buffer_move(content, &from->bytes, from->bytes.length);
        body->done = from->ended && !from->broken;
    } else if (body->framing == FRAMING_LENGTH) {
        take_content(body, &from->bytes, content);
        body->done = body->left == 0;
    } else if (!read_chunks(body, &from->bytes, content)) {
        return fail(err, ERR_INVALID_ARGUMENT, "its chunks are malformed");
    }
    return body->done || !from->ended ? 0 : fail(err, ERR_UNAVAILABLE, "it was cut short");
}

void body_write(enum framing framing, struct buffer *content, bool is_last, struct buffer *into)
{
    bool is_chunk = framing == FRAMING_CHUNKED && content->length > 0;
    if (is_chunk)
        buffer_printf(into, "%zx\r\n", content->length);
    buffer_move(into, content, content->length);
    if (is_chunk)
        buffer_puts(into, "\r\n");
    if (is_last && framing == FRAMING_CHUNKED)
        buffer_puts(into, "0\r\n\r\n");
}
