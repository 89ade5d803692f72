/* The proxy's state machine for one connection from a sandbox. It decides where the connection may
 * go and what may pass, and does no I/O: its owner moves the bytes of both streams and connects to
 * hosts. docs/network.md gives the rules, and session.c the theory of operation. */
#pragma once

#include "egress/proxy/ca.h"
#include "egress/proxy/redirect.h"
#include "egress/proxy/reply.h"
#include "egress/proxy/tls_stream.h"
#include "egress/proxy/websocket.h"
#include "net/route.h"

struct proxy_session_events {
    /* Starts connecting to `endpoint`, replacing any earlier connection, or fails if that is not
     * allowed. `is_plain` means plain HTTP. The owner reports the outcome later with
     * proxy_session_connected. If the session has a `redirect`, the endpoint needs no rule. */
    int (*dial)(void *ctx, const struct endpoint *endpoint, bool is_plain, struct error *err);
    /* Whether a connection made by IP address may name this host in its SNI or Host header. Must be
     * false for a download-only host. */
    bool (*allows)(void *ctx, const struct endpoint *endpoint);
    /* The session refused a request for this host, or could not complete it. */
    void (*refused)(void *ctx, const struct endpoint *endpoint, const struct error *why);
    /* Whether a rule allows this host, so that a client can follow a redirect to it. */
    bool (*can_reach)(void *ctx, const struct endpoint *endpoint);
};

struct proxy_session {
    const struct proxy_session_events *events;
    void *ctx;
    const struct policy *policy;
    struct ca_store *trust;
    struct tls_stream guest, host;

    enum phase {
        PHASE_REQUEST,
        PHASE_DIALING,
        PHASE_SNIFFING, /* detecting the protocol in a tunnel */
        PHASE_EXCHANGE,
        PHASE_RAW,
        PHASE_OVER, /* the host can be closed; output for the guest may remain */
    } phase;
    bool is_tunnel; /* bound to `target`; otherwise each request names its host */
    struct endpoint target;
    struct route route;
    bool is_connected;
    bool has_served; /* a response has completed on this connection to the host */
    bool has_secret; /* the host has a secret, or a token in its URL */
    bool has_path_token;
    /* Sniffing needs more bytes to rule out HTTP. If they do not come soon, the owner sets
     * `has_waited`. */
    bool is_undecided;
    bool has_waited;

    struct http_head request;
    const char *path;
    bool wants_tls;    /* the URL is https, so the proxy opens TLS to the host */
    bool host_matches; /* the Host header matches `target`, so secrets may be sent */
    struct body upload;
    struct reply reply;
    struct redirect redirect;
    struct mask mask;
    struct websocket websocket;
};

/* To create a session, initialize `events`, `ctx`, `policy` and `trust`. It then acts as an HTTP
 * proxy. Call this function to make it a tunnel to `target` instead, with no CONNECT request. */
void proxy_session_dial(struct proxy_session *session, const struct endpoint *target);

/* Reports the outcome of `dial`. `route` is NULL if `err` is set. */
void proxy_session_connected(struct proxy_session *session, const struct route *route,
                             const struct error *err);

/* Processes the queued bytes until no more progress is possible. */
void proxy_session_advance(struct proxy_session *session);

/* Reports that the sandbox reset the connection. Nothing more is sent, but `refused` may be called
 * to explain the cause. */
void proxy_session_guest_reset(struct proxy_session *session);

/* The first returns how many of the host's next bytes may bypass the session and go straight to the
 * guest. The second records that some did. */
size_t proxy_session_zero_copy_room(const struct proxy_session *session);
void proxy_session_sent_zero_copy(struct proxy_session *session, size_t length);

void proxy_session_clear(struct proxy_session *session);
