/* Decodes and encodes the framing of an HTTP body: Content-Length, chunked, or until close. */
#pragma once

#include <stdint.h>

#include "egress/proxy/byte_queue.h"
#include "net/http.h"

enum framing {
    FRAMING_LENGTH,
    FRAMING_CHUNKED,
    FRAMING_CLOSE,
};

struct body {
    enum framing framing;
    uint64_t left; /* bytes left in the body, or in the current chunk */
    enum {
        AT_SIZE,
        AT_CHUNK_END,
        AT_TRAILERS
    } next_line;
    bool done;
};

/* Determines the framing from the headers, or uses `otherwise` if they give none. Fails if they are
 * ambiguous, which would allow request smuggling. */
int body_begin(struct body *body, const struct http_head *head, enum framing otherwise,
               struct error *err);

/* Moves the available content from `from` to `content`, without its framing. Trailers are
 * dropped. */
int body_read(struct body *body, struct byte_queue *from, struct buffer *content,
              struct error *err);

/* Moves `content` to `into`, adding the framing. */
void body_write(enum framing framing, struct buffer *content, bool is_last, struct buffer *into);
