/* A request from the server: one channel, with a JSON header and a body. */
#pragma once

#include <sys/queue.h>

#include "wire/protocol.h"

struct request {
    json_t *args;
    struct buffer body;

    /* Set by an op that answers later. */
    void *owner;
    void (*cancelled)(void *owner); /* the request is freed after this */
    void (*drained)(void *owner);   /* what was streamed has gone out */

    struct channel *channel;
    const struct op *op;
    bool complete, queued;
    TAILQ_ENTRY(request) link;
};

/* An op returns -1 with `err` set, or else answers the request, now or later. */
typedef int op_handler(struct request *request, struct error *err);

op_handler op_setup, op_freeze, op_run, op_wait, op_feed, op_stop, op_read, op_write, op_edit,
    op_await_port, op_remember, op_recall, op_wind_up, op_publish, op_recent, op_resize, op_daemons;

void request_accept(struct channel *channel, const char *header, size_t length);
json_t *request_op_names(void);

/* These two free the request. The reply's reference and the body, which may be NULL, are taken. */
void request_reply(struct request *request, json_t *reply, struct buffer *body);
void request_fail(struct request *request, const struct error *err);

/* For an op that takes effect later: only urgent requests start until it is answered. */
void request_hold_later_ones(const struct request *request);

/* Call it after each turn of the loop: code waits while its interpreter is saving its state. */
void request_start_ready(void);
