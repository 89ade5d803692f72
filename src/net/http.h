/* Parses the head (start line and headers) of an HTTP/1.x message. To prevent request smuggling the
 * parser is strict, and the proxy forwards a head rebuilt from the parsed fields, never the
 * original bytes. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "net/hosts.h"

#define HTTP_MAX_HEAD (64 * KIB)
#define HTTP_MAX_FIELDS 200

/* Zero this struct before reading a message. All its strings point into `text`. */
struct http_head {
    char *text;
    const char *method, *target; /* requests only */
    const char *status_line;     /* responses only */
    int status;
    bool is_http10;
    struct http_field {
        const char *name, *value;
    } * fields;
    size_t count;
    size_t searched; /* bytes of input already searched for the blank line */
};

/* Both consume a head from `input` and return 1, or return 0 if it is incomplete, or -1 if it is
 * invalid. */
int http_read_request(struct buffer *input, struct http_head *head, struct error *err);
int http_read_response(struct buffer *input, struct http_head *head, struct error *err);
void http_head_clear(struct http_head *head);

/* Like strsep for lines: strips the CRLF or LF, and sets `rest` to NULL after the last line. */
char *http_next_line(char **rest);

bool http_field_is(const struct http_field *field, const char *name);

/* Returns the value of the first header with this name, or NULL. */
const char *http_field(const struct http_head *head, const char *name);
size_t http_field_count(const struct http_head *head, const char *name);

/* Returns 1 if the input starts like an HTTP request, 0 if not, or -1 if more is needed to tell. */
int http_sniff(const struct buffer *input);

/* An absolute URL, such as the target of a request to a proxy. */
struct http_url {
    struct endpoint endpoint;
    bool is_secure;
    const char *path; /* borrowed; may be empty or start with '?' */
};
bool http_parse_url(const char *text, struct http_url *out);
