/* Passes a host's reply to one HTTP request back, with any secret masked. */
#pragma once

#include "egress/proxy/body.h"
#include "redact/stream_mask.h"

struct reply {
    /* Set these, and leave the rest zero. */
    const struct http_head *request;
    struct mask *mask;
    bool is_watched;       /* its host has a secret */
    bool is_download_only; /* so it may not switch protocols */
    bool is_last;          /* the connection closes after it */
    bool is_forwarded;     /* it comes through a company's proxy, in clear */

    enum {
        REPLY_AWAITED,
        REPLY_BEGUN,
        REPLY_WHOLE,
        REPLY_SWITCHED, /* what follows is another protocol */
    } state;
    bool was_heard; /* the host has sent a byte of it */
    struct http_head head;
    struct body body;
    bool masks_body;
    enum framing framing; /* as it goes out */

    struct z_stream_s *inflater;
    struct buffer deflated;
};

/* The error completes "Its reply cannot be passed on: ...". */
int reply_pass(struct reply *reply, struct flow *from, struct flow *to, struct error *err);
void reply_clear(struct reply *reply);
