/* An HTTP server on the event loop, built on libmicrohttpd. It manages connections and their
 * deadlines, and supports deferred and streamed replies. It knows nothing of MCP. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "base/buffer.h"
#include "net/hosts.h"

struct httpd;
struct httpd_request;

/* Callbacks for the code that handles a request. */
struct httpd_reader {
    /* `body` and `end` are not called once there is a reply. */
    void (*body)(void *ctx, const char *bytes, size_t length);
    void (*end)(void *ctx);
    void (*gone)(void *ctx);     /* the request was answered or aborted; do not use it again */
    void (*writable)(void *ctx); /* optional: a stream has sent everything, and needs httpd_write */
};

/* Gets a piece of a file in a form. Each file has at least one, and its first has an `offset` of 0.
 */
typedef void httpd_part_cb(void *ctx, const char *filename, uint64_t offset, const char *bytes,
                           size_t length);

/* Gets the connection's socket, which it borrows until httpd_abort or `gone`, and what has been
 * read from it. */
typedef void httpd_upgraded_cb(void *ctx, int fd, const char *bytes, size_t length);

/* A connection and its current request. The struct is reused for the connection's next request. */
struct httpd_request {
    const char *method, *path;
    struct endpoint peer;
    unsigned status; /* 0 until there is a reply */
    uint64_t began_ns;
    size_t reply_length;
    struct buffer unsent;  /* streamed bytes that are still queued */
    const char *principal; /* set by the owner, for its log */
    char *target;          /* the path and the query, as they were sent */
    /* Set by the owner: its body and its stream may have any size and pace, but must not stall. */
    bool is_unbounded;

    /* The remaining members are private to server.c. */
    struct httpd *httpd;
    struct MHD_Connection *mhd;
    struct MHD_Response *response;
    int fd;
    uv_timer_t deadline;
    uv_poll_t hang_up;
    TAILQ_ENTRY(httpd_request) link;
    const struct httpd_reader *reader;
    void *ctx;
    uint64_t received, streamed;
    struct MHD_PostProcessor *form;
    httpd_part_cb *part;
    struct MHD_UpgradeResponseHandle *upgrade;
    httpd_upgraded_cb *upgraded;
    bool is_paused, is_idle, is_read, is_sized, is_suspended, has_ended, is_aborted;
};

struct httpd_spec {
    int listener;                  /* the server takes ownership */
    const char *certificate, *key; /* as PEM, or NULL for plain HTTP */
    size_t buffer_size;            /* of each connection, which also limits its headers */
    size_t max_body;               /* a connection that sends twice this is aborted */

    /* The headers have arrived. Either reply, or call httpd_read. */
    void (*begin)(void *ctx, struct httpd_request *request);
    void (*done)(void *ctx, struct httpd_request *request);
    void (*aborted)(void *ctx, const char *reason); /* `reason` is "too_slow" or "crowded" */
    void *ctx;
};

struct httpd *httpd_open(uv_loop_t *loop, const struct httpd_spec *spec, struct error *err);

/* Aborts every connection and frees the server. Must not be called from its callbacks. */
void httpd_close(struct httpd *httpd);

/* Returns NULL if the request has no such header. */
const char *httpd_header(const struct httpd_request *request, const char *name);

/* The same for a parameter of its query, decoded. */
const char *httpd_query(const struct httpd_request *request, const char *name);

/* Appends each header as a line, except those for which `is_dropped` is true. */
void httpd_copy_headers(const struct httpd_request *request, bool (*is_dropped)(const char *name),
                        struct buffer *into);

/* Whether a page of another host or port has sent it, such as one on an exposed port. */
bool httpd_is_cross_origin(const struct httpd_request *request);

/* The Content-Length, or 0 if there is none. */
uint64_t httpd_body_length(const struct httpd_request *request);

void httpd_read(struct httpd_request *request, const struct httpd_reader *reader, void *ctx);

/* While reading is paused, `body` gets at most one more piece. */
void httpd_pause_reading(struct httpd_request *request, bool is_paused);

/* Parses the next piece of a multipart body. A length of 0 ends it. False if it is malformed. */
bool httpd_parse_form(struct httpd_request *request, const char *bytes, size_t length,
                      httpd_part_cb *part);

/* Asks the kernel, as `gone` is called only on a later turn of the loop. */
bool httpd_has_hung_up(const struct httpd_request *request);

/* Closes the connection, so that the client sees a stream as incomplete. */
void httpd_abort(struct httpd_request *request);

/* A request gets one reply or one stream. Headers may be added right after any of these calls. */
void httpd_reply(struct httpd_request *request, unsigned status, const char *type,
                 const struct buffer *body);
void httpd_open_stream(struct httpd_request *request, const char *type);
void httpd_open_sized_stream(struct httpd_request *request, const char *type, uint64_t size);
void httpd_upgrade(struct httpd_request *request, httpd_upgraded_cb *upgraded);
void httpd_add_header(struct httpd_request *request, const char *name, const char *value);

/* Moves `bytes` into the stream. To keep the queue bounded, only the last write should be made
 * while `unsent` is not empty. */
void httpd_write(struct httpd_request *request, struct buffer *bytes, bool is_last);
