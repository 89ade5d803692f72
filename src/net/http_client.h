/* HTTP requests to a service that the operator has named. They block, so they are for a thread that
 * nothing else waits on. */
#pragma once

#include "base/buffer.h"
#include "os/timeout.h"

struct service {
    const char *name; /* for messages */
    const char *base_url;
    const char *socket_path; /* NULL for TCP */
    const char *cert_dir;    /* with ca.pem, and perhaps cert.pem and key.pem; or NULL */
    bool is_remote;          /* on the internet, so the usual proxy variables apply */
    struct timeout timeout;
    bool has_timed_out; /* at the last request */
    void *handle;       /* keeps the connection */
};

struct fetch {
    const char *method, *path;
    const char *headers[8]; /* whole lines; any may be NULL */
    const struct buffer *body;
    /* Either is optional, and lets a successful reply be of any length. The first gets each line as
     * it comes. The second gets what has come, and drops what it has used. */
    void (*line)(void *ctx, const char *text, size_t length);
    void (*take)(void *ctx, struct buffer *reply);
    void *ctx;

    long status;
    uint64_t retry_after_ms; /* 0 if the reply names no time */
    struct buffer head, reply;
};

/* Fails only if no whole reply came. */
int http_client_run(struct service *service, struct fetch *fetch, struct error *err);
void http_client_clear(struct fetch *fetch);
#define auto_fetch __attribute__((cleanup(http_client_clear)))

/* NULL if the reply has none. The caller frees it. */
char *http_client_header(const struct fetch *fetch, const char *name);

/* The reply's Date, in seconds since 1970, or else this machine's. */
time_t http_client_date(const struct fetch *fetch);

/* Connects, for a protocol of the caller's own. Returns the socket, which is only for polling and
 * shutting down. The next two move what they can without waiting, and return -1 at the end. */
int service_connect(struct service *service, struct error *err);
int service_send(struct service *service, struct buffer *queue);
int service_receive(struct service *service, struct buffer *into, size_t most);

void service_close(struct service *service);
