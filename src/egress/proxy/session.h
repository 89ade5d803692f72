/* One connection from code in a sandbox, from its first byte to its last: where it may go, and what
 * passes. It does no I/O. Its owner fills and empties the two sides' wires, and connects to hosts.
 * docs/network.md gives the rules. */
#pragma once

#include "egress/proxy/ca.h"
#include "egress/proxy/reply.h"
#include "egress/proxy/tls_stream.h"
#include "egress/proxy/websocket.h"
#include "net/route.h"

struct session_events {
    /* Starts a connection in place of any earlier one, if that is allowed. `is_plain` says that
     * it is for plain HTTP. The answer comes later, by session_connected. */
    int (*dial)(void *ctx, const struct endpoint *endpoint, bool is_plain, struct error *err);
    /* Whether a connection to an address may name this host: not if that is download-only. */
    bool (*allows)(void *ctx, const struct endpoint *endpoint);
    /* The session has turned away a request for this host, or could not complete one. */
    void (*refused)(void *ctx, const struct endpoint *endpoint, const struct error *why);
};

struct session {
    const struct session_events *events;
    void *ctx;
    const struct policy *policy;
    struct trust *trust;
    struct side guest, host;

    enum phase {
        PHASE_REQUEST,
        PHASE_DIALING,
        PHASE_SNIFFING, /* for the protocol in a tunnel */
        PHASE_EXCHANGE,
        PHASE_RAW,
        PHASE_OVER, /* the host can be let go; the guest's wire may still have bytes */
    } phase;
    bool is_tunnel; /* it is bound to `target`; otherwise each request names its host */
    struct endpoint target;
    struct route route;
    bool is_connected;
    bool has_served; /* a reply has passed on this connection to the host */
    bool is_watched; /* its host has a secret, or a token in its path */
    bool has_path_token;
    bool is_undecided; /* the first bytes may be HTTP; if this lasts, the owner sets the next */
    bool has_waited;

    struct http_head request;
    const char *path;
    bool wants_tls;      /* its URL is https, so the server speaks TLS to the host */
    bool names_its_host; /* it claims no other host than `target`, so it may carry a secret */
    struct body upload;
    struct reply reply;
    struct mask mask;
    struct websocket websocket;
};

/* Set the first four members, and zero the rest. The session then serves a client of an HTTP proxy,
 * unless this makes it a tunnel from the start. */
void session_dial(struct session *session, const struct endpoint *target);

/* `route` is NULL if `err` is set. */
void session_connected(struct session *session, const struct route *route, const struct error *err);

/* Does all that the bytes at hand allow. */
void session_advance(struct session *session);

/* Code has reset the connection. Nothing more is sent, but `refused` may still say why. */
void session_note_reset(struct session *session);

/* How many of the host's next bytes may go straight to the guest, and the word that some have. */
size_t session_bulk_room(const struct session *session);
void session_passed_bulk(struct session *session, size_t length);

void session_clear(struct session *session);
