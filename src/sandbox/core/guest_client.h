/* The server's end of the stream to one agent, which it treats as hostile. */
#pragma once

#include <uv.h>

#include "wire/guest_events.h"
#include "wire/protocol.h"

struct guest_client;
struct request;

struct guest_client_events {
    /* An event other than the hello. Returns false if it makes no sense. */
    bool (*event)(void *ctx, const struct guest_event *event);
    /* It has opened a channel, which the handler adopts or aborts. */
    void (*opened)(void *ctx, struct channel *channel, const json_t *header);
    /* The stream has ended, or the agent has broken the protocol. Call guest_client_free. */
    void (*lost)(void *ctx, const struct error *why);
};

/* Requests can be made at once; they go out when a stream is attached. */
struct guest_client *guest_client_new(uv_loop_t *loop, const struct guest_client_events *events,
                                      void *ctx);

/* Takes the socket. With a `heartbeat_ms` of 0 none is sent. */
void guest_client_attach(struct guest_client *guest, int stream, uint64_t heartbeat_ms);

/* Ends the lease: the agent ends its processes, answers for them, and closes the stream.
 * False if there is no stream yet. */
bool guest_client_hang_up(struct guest_client *guest);

/* It is ending unasked. Its last replies would hide the cause, so they are dropped, and it is lost
 * with `why`. */
void guest_client_expect_end(struct guest_client *guest, const struct error *why);

/* Closes the stream, and fails the unanswered requests with `why`. Takes NULL. */
void guest_client_free(struct guest_client *guest, const struct error *why);

/* For channels that are not requests. Never flush from within a channel's events. */
struct channel *guest_client_open_channel(struct guest_client *guest, const char *op, json_t *args,
                                          struct error *err);
void guest_client_flush(struct guest_client *guest);

/* Takes the reference. */
void guest_client_send_event(struct guest_client *guest, json_t *event);

/* Sends what the socket has, uncopied, if the channel can take some now. Returns how much. */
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
    size_t max_reply;    /* the most body that an honest agent would send */

    reply_cb *done;
    void (*note)(void *ctx, const char *text, size_t length); /* optional */
    /* Optional: gets the body as it comes, and asks for more with request_consumed. */
    void (*data)(void *ctx, const char *bytes, size_t length);
    void *ctx;
};

#define REQUEST_TIMEOUT_MS 60000

/* The pointer is good until `done` has run. With no agent, the request fails with `absent`. */
struct request *request_start(uv_loop_t *loop, struct guest_client *guest,
                              const struct error *absent, const struct request_spec *spec);
bool guest_client_has_request(const struct guest_client *guest,
                              const char *op); /* that is unanswered */
void request_consumed(struct request *request, size_t length);
void request_cancel(struct request *request);
