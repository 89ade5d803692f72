/* HTTP in the loop, by libmicrohttpd: connections, their deadlines, and replies that come later or
 * bit by bit. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "base/buffer.h"
#include "net/hosts.h"

struct web;
struct web_request;

/* For whoever takes a request on. */
struct web_reader {
    void (*body)(void *ctx, const char *bytes, size_t length); /* neither comes after a reply */
    void (*end)(void *ctx);
    void (*gone)(void *ctx); /* it has been answered or cut off, and must not be used again */
};

/* A connection, and the one request that it has at a time. */
struct web_request {
    const char *method, *path;
    struct endpoint peer;
    unsigned status; /* 0 until there is a reply */
    uint64_t began_ns;
    size_t reply_length;
    struct buffer unsent;  /* of a stream */
    const char *principal; /* for the owner's log */

    /* The rest is web.c's. */
    struct web *web;
    struct MHD_Connection *mhd;
    struct MHD_Response *response;
    int fd;
    uv_timer_t deadline;
    uv_poll_t hang_up;
    TAILQ_ENTRY(web_request) link;
    const struct web_reader *reader;
    void *ctx;
    uint64_t received;
    bool is_idle, is_read, is_suspended, has_ended, is_cut;
};

struct web_spec {
    int listener;                  /* is taken */
    const char *certificate, *key; /* as PEM, or NULL for plain HTTP */
    size_t max_body;               /* a connection that sends twice this is cut off */

    /* Its head has come. Either reply, or call web_read. */
    void (*begin)(void *ctx, struct web_request *request);
    void (*done)(void *ctx, struct web_request *request);
    void (*cut)(void *ctx, const char *reason); /* a connection was "too_slow" or "crowded" out */
    void *ctx;
};

struct web *web_open(uv_loop_t *loop, const struct web_spec *spec, struct error *err);

/* Cuts every connection, and frees it. Not from one of its own callbacks. */
void web_close(struct web *web);

/* NULL if the request has none. */
const char *web_header(const struct web_request *request, const char *name);

/* 0 if it is not announced. */
uint64_t web_body_length(const struct web_request *request);

void web_read(struct web_request *request, const struct web_reader *reader, void *ctx);

/* A request has one reply or one stream. Headers may be added straight after either call. */
void web_reply(struct web_request *request, unsigned status, const char *type,
               const struct buffer *body);
void web_open_stream(struct web_request *request, const char *type);
void web_add_header(struct web_request *request, const char *name, const char *value);

/* Takes the bytes. Only the last should be written while earlier ones are still `unsent`. */
void web_write(struct web_request *request, struct buffer *bytes, bool is_last);
