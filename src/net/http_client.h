/* A blocking HTTP client, built on libcurl, for services that the operator has configured. Use it
 * only on a worker thread. */
#pragma once

#include "base/buffer.h"
#include "os/timeout.h"

struct http_service {
    const char *name; /* for messages */
    const char *base_url;
    const char *socket_path; /* NULL for TCP */
    const char *cert_dir;    /* holds ca.pem, and optionally cert.pem and key.pem; or NULL */
    bool is_remote;          /* on the internet, so HTTPS_PROXY and the like apply */
    struct timeout timeout;
    bool has_timed_out; /* whether the last request timed out */
    void *handle;       /* the libcurl handle, which keeps the connection alive */
};

struct http_client_request {
    const char *method, *path;
    const char *headers[8]; /* complete "Name: value" lines; NULL entries are skipped */
    const struct buffer *body;
    /* Optional callbacks that stream a 200 response of any length. `line` gets each line as it
     * arrives. `take` gets everything buffered so far, and drops what it has used. */
    void (*line)(void *ctx, const char *text, size_t length);
    void (*take)(void *ctx, struct buffer *reply);
    void *ctx;

    long status;
    uint64_t retry_after_ms; /* 0 if the response has no Retry-After */
    struct buffer head, reply;
};

/* Fails only if no complete response arrived. An HTTP error status is not a failure. */
int http_client_run(struct http_service *service, struct http_client_request *request,
                    struct error *err);
void http_client_clear(struct http_client_request *request);
#define auto_http_client_request __attribute__((cleanup(http_client_clear)))

/* Returns a response header's value, which the caller frees, or NULL. */
char *http_client_header(const struct http_client_request *request, const char *name);

/* Returns the response's Date in seconds since 1970, or the local time if it has none. */
time_t http_client_date(const struct http_client_request *request);

/* A raw connection, for a protocol that the caller implements. http_service_connect returns the
 * socket, which may only be polled and shut down. Sending and receiving do not block, and return -1
 * once the connection has closed. */
int http_service_connect(struct http_service *service, struct error *err);
int http_service_send(struct http_service *service, struct buffer *queue);
int http_service_receive(struct http_service *service, struct buffer *into, size_t most);

void http_service_close(struct http_service *service);
