/* Forwards a host's HTTP response to the sandbox, masking any secret in it. */
#pragma once

#include "egress/proxy/body.h"
#include "net/route.h"
#include "redact/stream_mask.h"

struct reply {
    /* Set by reply_init. */
    const struct http_head *request;
    struct mask *mask;
    bool has_secret;       /* a secret is configured for the host */
    bool is_download_only; /* protocol upgrades are forbidden */
    bool is_last;          /* the connection closes after this response */
    bool is_forwarded;     /* relayed in plaintext by an upstream proxy */

    bool holds_redirects; /* set by the caller, to get REPLY_REDIRECTED */

    enum {
        REPLY_AWAITED,
        REPLY_BEGUN,
        REPLY_COMPLETE,
        REPLY_SWITCHED,   /* 101 Switching Protocols */
        REPLY_REDIRECTED, /* `head` is a redirect, and none of it has been forwarded */
    } state;
    bool has_started; /* at least one byte has arrived */
    struct http_head head;
    struct body body;
    bool masks_body;
    enum framing framing; /* the framing used toward the sandbox */

    struct z_stream_s *inflater;
    struct buffer deflated;
};

/* Prepares for the response to `request`. The reply borrows `request` and `mask`. */
void reply_init(struct reply *reply, const struct http_head *request, const struct route *route,
                struct mask *mask, bool has_secret);

/* Forwards as much as `to` has room for. An error message completes "No reply from HOST could be
 * passed on: ...". */
int reply_pass(struct reply *reply, struct byte_queue *from, struct byte_queue *to,
               struct error *err);

/* Forwards the head of a redirect that was held. reply_pass then forwards its body. */
int reply_release(struct reply *reply, struct byte_queue *to, struct error *err);
void reply_clear(struct reply *reply);
