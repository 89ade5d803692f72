/* A request from the server: one channel, with a JSON header and a body.
 *
 * Requests start in the order in which they were sent, even if a long body finishes arriving after
 * a later, short one. So a file is always written before the code that follows it runs. */
#pragma once

#include <sys/queue.h>

#include "wire/protocol.h"

struct request {
    json_t *args;
    struct buffer body;

    /* Set by a handler that replies later. */
    void *owner;
    void (*cancelled)(void *owner); /* the request is freed after this */
    void (*drained)(void *owner);   /* everything written to the channel has been sent */

    struct channel *channel;
    const struct op *op;
    bool complete; /* the whole body has arrived */
    bool queued;
    TAILQ_ENTRY(request) link;
};

/* A handler either returns -1 with `err` set, or replies to the request, now or later. */
typedef int op_handler(struct request *request, struct error *err);

/* The handlers. dispatch.c has the table that says where each is defined. */
op_handler op_setup, op_set_env, op_set_hosts, op_shutdown, op_freeze, op_run, op_wait, op_feed,
    op_resize, op_signal, op_end_context, op_stop, op_daemons, op_read, op_write, op_edit,
    op_recent, op_name_download, op_await_port, op_publish, op_checkpoint, op_rollback,
    op_make_start_image, op_restore_system, op_measure, op_set_disk_quota;

enum op_flag {
    OP_URGENT = 1 << 0,    /* starts ahead of earlier requests */
    OP_NO_RESUME = 1 << 1, /* needs no interpreter, so idle ones stay stopped */
};

struct op {
    const char *name;
    op_handler *handler;
    unsigned flags;
};

struct request_hooks {
    bool (*must_wait)(const struct request *request); /* if so, later requests wait too */
    void (*starting)(const struct request *request);  /* called before its handler */
};

void request_init(const struct request_hooks *hooks);

/* Adopts the channel, and queues a request that starts once its body has arrived. */
void request_accept(struct channel *channel, const struct op *op, json_t *args);

/* Both free the request. request_reply takes the reply's reference and empties `body`, which may be
 * NULL. */
void request_reply(struct request *request, json_t *reply, struct buffer *body);
void request_fail(struct request *request, const struct error *err);

/* For an op that takes effect later: until it has replied, only urgent requests start. */
void request_block_later(const struct request *request);

/* Starts the queued requests that no longer have to wait. Call it after each loop iteration. */
void request_start_ready(void);
