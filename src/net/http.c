#include "net/http.h"

#include <ctype.h>
#include <strings.h>

#include "base/text.h"

#define VERSION_LENGTH (sizeof "HTTP/1.1" - 1)

static size_t token_length(const char *text)
{
    size_t length = 0;
    while (text[length] &&
           (isalnum((unsigned char)text[length]) || strchr("!#$%&'*+-.^_`|~", text[length])))
        length++;
    return length;
}

static bool is_version(const char *text)
{
    return starts_with(text, "HTTP/1.0") || starts_with(text, "HTTP/1.1");
}

/* Returns the head's length including the blank line, or 0 if it is incomplete. */
static size_t head_length(const struct buffer *input, size_t *searched)
{
    size_t end = MIN(input->length, HTTP_MAX_HEAD);
    for (; *searched < end; ++*searched) {
        const char *at = input->data + *searched;
        if (*at == '\n' && *searched >= 2 && (at[-1] == '\n' || (at[-1] == '\r' && at[-2] == '\n')))
            return *searched + 1;
    }
    return 0;
}

static bool has_only_text(const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)bytes[i]) && bytes[i] != '\t' && bytes[i] != '\n' &&
            !(bytes[i] == '\r' && bytes[i + 1] == '\n'))
            return false;
    return true;
}

char *http_next_line(char **rest)
{
    char *line = strsep(rest, "\n");
    line[strcspn(line, "\r")] = '\0';
    return line;
}

static int read_fields(char *rest, struct http_head *head, struct error *err)
{
    head->fields = xmalloc(HTTP_MAX_FIELDS * sizeof *head->fields);
    for (char *line; *(line = http_next_line(&rest));) {
        char *colon = line + token_length(line);
        if (colon == line || *colon != ':')
            return fail(err, ERR_INVALID_ARGUMENT, "a header is not of the form Name: value");
        if (head->count == HTTP_MAX_FIELDS)
            return fail(err, ERR_LIMIT, "it has over %d headers", HTTP_MAX_FIELDS);
        *colon = '\0';
        char *value = colon + 1 + strspn(colon + 1, " \t");
        for (char *end = strchr(value, '\0'); end > value && isblank((unsigned char)end[-1]);)
            *--end = '\0';
        head->fields[head->count++] = (struct http_field){ line, value };
    }
    return 1;
}

/* Joins headers that an old server has folded onto indented lines. */
static void unfold(char *text)
{
    for (char *at = text; (at = strpbrk(at, "\r\n")); at++)
        if (isblank((unsigned char)at[*at == '\r' ? 2 : 1]))
            *at = ' ';
}

/* On success, `head->text` starts with the NUL-terminated start line. */
static int read_head(struct buffer *input, struct http_head *head, bool is_response,
                     struct error *err)
{
    if (head->searched == 0) /* some clients send a blank line after a body */
        buffer_drop(input, strspn(buffer_text(input), "\r\n"));
    size_t length = head_length(input, &head->searched);
    if (length == 0 && input->length >= HTTP_MAX_HEAD)
        return fail(err, ERR_LIMIT, "its headers are over 64 KiB");
    if (length == 0)
        return 0;
    if (!has_only_text(input->data, length))
        return fail(err, ERR_INVALID_ARGUMENT, "its headers have a control character");

    char *rest = head->text = xstrndup(input->data, length);
    buffer_drop(input, length);
    http_next_line(&rest);
    if (is_response)
        unfold(rest);
    return read_fields(rest, head, err);
}

int http_read_request(struct buffer *input, struct http_head *head, struct error *err)
{
    int result = read_head(input, head, false, err);
    if (result <= 0)
        return result;
    char *rest = head->text;
    head->method = strsep(&rest, " ");
    head->target = strsep(&rest, " ");
    if (!rest || !*head->method || head->method[token_length(head->method)] || !*head->target ||
        strchr(head->target, '\t') || !is_version(rest) || rest[VERSION_LENGTH])
        return fail(err, ERR_INVALID_ARGUMENT, "its first line is not METHOD TARGET HTTP/1.1");
    head->is_http10 = rest[VERSION_LENGTH - 1] == '0';
    return 1;
}

/* Drops a Content-Length that is repeated or accompanies Transfer-Encoding. Clients tolerate both
 * in a response, so the proxy must too. */
static void drop_redundant_lengths(struct http_head *head)
{
    const char *first = NULL;
    bool is_chunked = http_field_count(head, "Transfer-Encoding") > 0;
    size_t kept = 0;
    for (size_t i = 0; i < head->count; i++) {
        struct http_field field = head->fields[i];
        bool is_length = http_field_is(&field, "Content-Length");
        if (is_length && (is_chunked || (first && streq(field.value, first))))
            continue;
        first = is_length ? field.value : first;
        head->fields[kept++] = field;
    }
    head->count = kept;
}

int http_read_response(struct buffer *input, struct http_head *head, struct error *err)
{
    int result = read_head(input, head, true, err);
    if (result <= 0)
        return result;
    const char *line = head->status_line = head->text, *code = line + VERSION_LENGTH + 1;
    if (!is_version(line) || line[VERSION_LENGTH] != ' ' || strspn(code, "0123456789") != 3 ||
        code[0] == '0' || (code[3] && code[3] != ' '))
        return fail(err, ERR_INVALID_ARGUMENT, "its first line is not HTTP/1.1 STATUS");
    head->status = (int)strtol(code, NULL, 10);
    head->is_http10 = line[VERSION_LENGTH - 1] == '0';
    drop_redundant_lengths(head);
    return 1;
}

void http_head_clear(struct http_head *head)
{
    free(head->text);
    free(head->fields);
    *head = (struct http_head){ 0 };
}

bool http_field_is(const struct http_field *field, const char *name)
{
    return strcasecmp(field->name, name) == 0;
}

const char *http_field(const struct http_head *head, const char *name)
{
    for (size_t i = 0; i < head->count; i++)
        if (http_field_is(&head->fields[i], name))
            return head->fields[i].value;
    return NULL;
}

size_t http_field_count(const struct http_head *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->count; i++)
        count += http_field_is(&head->fields[i], name);
    return count;
}

int http_sniff(const struct buffer *input)
{
    const char *text = buffer_text(input), *end = text + input->length;
    text += strspn(text, "\r\n");
    const char *space = text + token_length(text), *line_end = strchrnul(space, '\n');
    if (space != end && (space == text || !isblank((unsigned char)*space)))
        return 0;
    if (line_end == end)
        return input->length < HTTP_MAX_HEAD ? -1 : 0;
    return memmem(space, (size_t)(line_end - space), "HTTP/1.", strlen("HTTP/1.")) != NULL;
}

bool http_parse_url(const char *text, struct http_url *out)
{
    out->is_secure = strncasecmp(text, "https://", strlen("https://")) == 0;
    if (!out->is_secure && strncasecmp(text, "http://", strlen("http://")) != 0)
        return false;
    const char *start = strchr(text, '/') + 2;
    out->path = start + strcspn(start, "/?");
    auto_free char *authority = xstrndup(start, (size_t)(out->path - start));
    if (!endpoint_parse(authority, &out->endpoint))
        return false;
    out->endpoint.port = out->endpoint.port ?: out->is_secure ? 443 : 80;
    return true;
}
