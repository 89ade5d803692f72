/* The server's end of the stream to one guest agent, which it treats as hostile. */
#pragma once

#include <uv.h>

#include "wire/guest_events.h"
#include "wire/protocol.h"

struct guest_client;
struct request;

struct guest_client_events {
    /* Any event but the hello. Returning false makes it a protocol violation. */
    bool (*event)(void *ctx, const struct guest_event *event);
    /* The guest has opened a channel, which the handler must adopt or abort. */
    void (*opened)(void *ctx, struct channel *channel, const json_t *header);
    /* The stream has ended, or the guest has broken the protocol. Call guest_client_free. */
    void (*lost)(void *ctx, const struct error *why);
};

/* Requests can be made at once; they go out when a stream is attached. */
struct guest_client *guest_client_new(uv_loop_t *loop, const struct guest_client_events *events,
                                      void *ctx);

/* Takes the socket. A `heartbeat_ms` of 0 turns heartbeats off. */
void guest_client_attach(struct guest_client *guest, int stream, uint64_t heartbeat_ms);

/* Ends the lease: the guest ends its processes, replies to their requests, and closes the stream.
 * Returns false if there is no stream yet. */
bool guest_client_hang_up(struct guest_client *guest);

/* For a guest that is exiting by itself. Its last replies would hide the cause, so they are
 * dropped, and `lost` reports `why`. */
void guest_client_expect_end(struct guest_client *guest, const struct error *why);

/* Closes the stream, and fails the unanswered requests with `why`. Takes NULL. */
void guest_client_free(struct guest_client *guest, const struct error *why);

/* For channels that are not requests. Never flush from within a channel's callbacks. */
struct channel *guest_client_open_channel(struct guest_client *guest, const char *op, json_t *args,
                                          struct error *err);
void guest_client_flush(struct guest_client *guest);

/* Takes the reference. */
void guest_client_send_event(struct guest_client *guest, json_t *event);

/* Moves up to `most` bytes from the socket `from` to the channel without copying them, if the
 * channel has room. Returns how many. */
size_t guest_client_send_zero_copy(struct guest_client *guest, struct channel *channel, int from,
                                   size_t most);

/* Runs once, from the loop, and borrows its arguments. Either `reply` or `err` is NULL. */
typedef void reply_cb(void *ctx, json_t *reply, const struct buffer *body, const struct error *err);

reply_cb request_ignore_reply;

struct request_spec {
    const char *op;
    json_t *args;        /* the reference is taken; may be NULL */
    struct buffer *body; /* the contents are taken; may be NULL */
    uint64_t timeout_ms; /* 0 for no deadline */
    bool is_control;     /* it ends or freezes work, and may use the channels reserved for that */
    size_t max_reply;    /* the longest body that an honest guest would send */

    reply_cb *done;
    void (*note)(void *ctx, const char *text, size_t length); /* optional */
    /* Optional: receives the body in chunks, and asks for more with request_consumed. */
    void (*data)(void *ctx, const char *bytes, size_t length);
    void *ctx;
};

#define REQUEST_TIMEOUT_MS 60000

/* The pointer is valid until `done` has run. If `guest` is NULL, the request fails with
 * `absent`. */
struct request *request_start(uv_loop_t *loop, struct guest_client *guest,
                              const struct error *absent, const struct request_spec *spec);

/* Whether a request with this op is still unanswered. */
bool guest_client_has_request(const struct guest_client *guest, const char *op);

void request_consumed(struct request *request, size_t length);
void request_cancel(struct request *request);
