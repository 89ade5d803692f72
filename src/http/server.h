/* HTTP in the loop, by libmicrohttpd: connections, their deadlines, and replies that come later or
 * bit by bit. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "base/buffer.h"
#include "net/hosts.h"

struct httpd;
struct httpd_request;

/* For whoever takes a request on. */
struct httpd_reader {
    void (*body)(void *ctx, const char *bytes, size_t length); /* neither comes after a reply */
    void (*end)(void *ctx);
    void (*gone)(void *ctx); /* it has been answered or cut off, and must not be used again */
};

/* A connection, and the one request that it has at a time. */
struct httpd_request {
    const char *method, *path;
    struct endpoint peer;
    unsigned status; /* 0 until there is a reply */
    uint64_t began_ns;
    size_t reply_length;
    struct buffer unsent;  /* of a stream */
    const char *principal; /* for the owner's log */

    /* The rest is web.c's. */
    struct httpd *httpd;
    struct MHD_Connection *mhd;
    struct MHD_Response *response;
    int fd;
    uv_timer_t deadline;
    uv_poll_t hang_up;
    TAILQ_ENTRY(httpd_request) link;
    const struct httpd_reader *reader;
    void *ctx;
    uint64_t received;
    bool is_idle, is_read, is_suspended, has_ended, is_aborted;
};

struct httpd_spec {
    int listener;                  /* is taken */
    const char *certificate, *key; /* as PEM, or NULL for plain HTTP */
    size_t max_body;               /* a connection that sends twice this is cut off */

    /* Its head has come. Either reply, or call web_read. */
    void (*begin)(void *ctx, struct httpd_request *request);
    void (*done)(void *ctx, struct httpd_request *request);
    void (*aborted)(void *ctx,
                    const char *reason); /* a connection was "too_slow" or "crowded" out */
    void *ctx;
};

struct httpd *httpd_open(uv_loop_t *loop, const struct httpd_spec *spec, struct error *err);

/* Cuts every connection, and frees it. Not from one of its own callbacks. */
void httpd_close(struct httpd *httpd);

/* NULL if the request has none. */
const char *httpd_header(const struct httpd_request *request, const char *name);

/* 0 if it is not announced. */
uint64_t httpd_body_length(const struct httpd_request *request);

void httpd_read(struct httpd_request *request, const struct httpd_reader *reader, void *ctx);

/* A request has one reply or one stream. Headers may be added straight after either call. */
void httpd_reply(struct httpd_request *request, unsigned status, const char *type,
                 const struct buffer *body);
void httpd_open_stream(struct httpd_request *request, const char *type);
void httpd_add_header(struct httpd_request *request, const char *name, const char *value);

/* Takes the bytes. Only the last should be written while earlier ones are still `unsent`. */
void httpd_write(struct httpd_request *request, struct buffer *bytes, bool is_last);
