/* Finds where the body of an HTTP message ends, and takes off its framing. */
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
    uint64_t left; /* of the whole, or of this chunk */
    enum {
        AT_SIZE,
        AT_CHUNK_END,
        AT_TRAILERS
    } next_line;
    bool done;
};

/* A head that could be read in two ways fails. With none, `otherwise` applies. */
int body_begin(struct body *body, const struct http_head *head, enum framing otherwise,
               struct error *err);

/* Moves what has come of the content. Trailers are dropped. */
int body_read(struct body *body, struct flow *from, struct buffer *content, struct error *err);

/* Takes the content, and frames it. */
void body_write(enum framing framing, struct buffer *content, bool is_last, struct buffer *into);
