/* The heads of HTTP/1.x messages. The parser is strict, and what is passed on is written afresh
 * from what it read, so that the next reader cannot see something else in the same bytes. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "net/hosts.h"

#define HTTP_MAX_HEAD (64 * KIB)
#define HTTP_MAX_FIELDS 200

/* All zeroes is ready for a message. The strings point into `text`. */
struct http_head {
    char *text;
    const char *method, *target; /* of a request */
    const char *status_line;     /* of a response */
    int status;
    bool is_old; /* HTTP/1.0 */
    struct http_field {
        const char *name, *value;
    } * fields;
    size_t count;
    size_t searched; /* how much of the input is known not to hold its end */
};

/* These two take a head off the input and return 1, or return 0 if it is not all there yet. */
int http_read_request(struct buffer *input, struct http_head *head, struct error *err);
int http_read_response(struct buffer *input, struct http_head *head, struct error *err);
void http_head_clear(struct http_head *head);

/* Cuts a line off the text, without its CRLF or LF. After the last, `rest` is NULL. */
char *http_next_line(char **rest);

bool http_field_is(const struct http_field *field, const char *name);

/* The first with this name, or NULL. */
const char *http_field(const struct http_head *head, const char *name);
size_t http_field_count(const struct http_head *head, const char *name);

/* Whether these bytes begin a request: 1, 0, or -1 if it is too early to tell. */
int http_sniff(const struct buffer *input);

/* The target of a request to a proxy. */
struct http_url {
    struct endpoint endpoint;
    bool is_secure;
    const char *path; /* borrowed; it may be empty, or begin with its query */
};
bool http_parse_url(const char *text, struct http_url *out);
