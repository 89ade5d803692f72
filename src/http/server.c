#include "http/server.h"

#include <dlfcn.h>
#include <microhttpd.h>
#include <poll.h>
#include <string.h>

#include "base/memory.h"
#include "os/fd.h"

/* Past this limit, each new connection evicts the one that has been idle longest. */
#define MAX_CONNECTIONS 8192
/* A new connection has GRACE_MS to send its headers. A body or a reply gets GRACE_MS plus the time
 * that it would take at the minimum rate. */
#define GRACE_MS 10000
#define MIN_BYTES_PER_MS 64
#define IDLE_TIMEOUT_MS 120000
/* For an unbounded request, the longest that its client may send or read nothing. */
#define STALL_TIMEOUT_MS 90000
#define FORM_BUFFER (256 * KIB)
/* A refused body up to this size is read and discarded. Closing with unread data resets the
 * connection, which can destroy the reply. */
#define MAX_DISCARDED MIB

TAILQ_HEAD(connections, httpd_request);

struct httpd {
    struct httpd_spec spec;
    struct MHD_Daemon *daemon;
    uv_poll_t ready;
    uv_idle_t pending_work; /* libmicrohttpd has work that no descriptor will signal */
    struct connections idle, busy;
    size_t count, max_connections;
};

/* libmicrohttpd is loaded with dlopen, and only for --http. Linking it and its GnuTLS would add
 * milliseconds to every start. */

// clang-format off
#define LIBMHD_FUNCTIONS(X) \
    X(start_daemon) X(stop_daemon) X(run) X(get_timeout) X(get_daemon_info) \
    X(get_connection_info) X(lookup_connection_value) X(suspend_connection) X(resume_connection) \
    X(create_response_from_buffer) X(create_response_from_callback) X(add_response_header) \
    X(queue_response) X(destroy_response) X(get_connection_values) X(create_post_processor) \
    X(post_process) X(destroy_post_processor) X(create_response_for_upgrade) X(upgrade_action)
// clang-format on

/* Each member points to the function of the same name, prefixed with "MHD_". */
static struct libmhd {
#define MEMBER(name) __typeof__(MHD_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    LIBMHD_FUNCTIONS(MEMBER)
#undef MEMBER
} libmhd;

static int libmhd_load(struct error *err)
{
    void *library = dlopen("libmicrohttpd.so.12", RTLD_NOW);
    bool is_complete = library;
#define FIND(name) is_complete = is_complete && (libmhd.name = dlsym(library, "MHD_" #name));
    LIBMHD_FUNCTIONS(FIND)
    return is_complete
               ? 0
               : fail(err, ERR_UNAVAILABLE,
                      "Cannot load libmicrohttpd: %s. Install it (libmicrohttpd12).", dlerror());
}

/* Running libmicrohttpd on the loop */

static void run(struct httpd *httpd);

static void on_pending_work(uv_idle_t *idle)
{
    run(container_of(idle, struct httpd, pending_work));
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    run(container_of(poll, struct httpd, ready));
}

static void run(struct httpd *httpd)
{
    MHD_UNSIGNED_LONG_LONG wait_ms;
    uv_idle_stop(&httpd->pending_work);
    libmhd.run(httpd->daemon);
    if (libmhd.get_timeout(httpd->daemon, &wait_ms) == MHD_YES)
        uv_idle_start(&httpd->pending_work, on_pending_work);
}

/* Suspending and aborting */

static void resume(struct httpd_request *request)
{
    if (!request->is_suspended)
        return;
    request->is_suspended = false;
    if (!request->is_unbounded || request->is_read)
        uv_poll_stop(&request->hang_up);
    libmhd.resume_connection(request->mhd);
    uv_idle_start(&request->httpd->pending_work, on_pending_work);
}

static void move_to(struct httpd_request *request, bool is_idle)
{
    struct httpd *httpd = request->httpd;
    TAILQ_REMOVE(request->is_idle ? &httpd->idle : &httpd->busy, request, link);
    TAILQ_INSERT_TAIL(is_idle ? &httpd->idle : &httpd->busy, request, link);
    request->is_idle = is_idle;
}

static void abort_connection(struct httpd_request *request, const char *reason)
{
    if (reason && !request->is_aborted)
        request->httpd->spec.aborted(request->httpd->spec.ctx, reason);
    request->is_aborted = true;
    uv_poll_stop(&request->hang_up);
    if (request->upgrade) {
        libmhd.upgrade_action(request->upgrade, MHD_UPGRADE_ACTION_CLOSE);
        request->upgrade = NULL;
        uv_idle_start(&request->httpd->pending_work, on_pending_work);
        return;
    }
    shutdown(request->fd, SHUT_RDWR);
    resume(request);
}

void httpd_abort(struct httpd_request *request)
{
    if (!request->is_aborted)
        abort_connection(request, NULL);
}

bool httpd_has_hung_up(const struct httpd_request *request)
{
    return poll(&(struct pollfd){ request->fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

static void on_hang_up(uv_poll_t *poll, int status, int events)
{
    abort_connection(container_of(poll, struct httpd_request, hang_up), NULL);
}

/* libmicrohttpd does not watch a suspended connection, so we poll for a hang-up ourselves. */
static void suspend(struct httpd_request *request)
{
    if (request->is_suspended) /* it still delivers the chunks of a body that it has read */
        return;
    request->is_suspended = true;
    libmhd.suspend_connection(request->mhd);
    uv_poll_start(&request->hang_up, UV_DISCONNECT, on_hang_up);
}

static void on_too_slow(uv_timer_t *timer)
{
    struct httpd_request *request = container_of(timer, struct httpd_request, deadline);
    abort_connection(request, request->is_idle && request->began_ns ? NULL : "too_slow");
}

static void set_deadline(struct httpd_request *request, uint64_t bytes, uint64_t spent_ms)
{
    uint64_t allowed_ms = GRACE_MS + bytes / MIN_BYTES_PER_MS;
    uv_timer_start(
        &request->deadline, on_too_slow,
        request->is_unbounded ? STALL_TIMEOUT_MS : allowed_ms - MIN(spent_ms, allowed_ms), 0);
}

/* Replies */

void httpd_add_header(struct httpd_request *request, const char *name, const char *value)
{
    libmhd.add_response_header(request->response, name, value);
}

static void set_response(struct httpd_request *request, unsigned status, const char *type,
                         struct MHD_Response *response)
{
    request->status = status;
    request->response = response;
    if (type)
        httpd_add_header(request, "Content-Type", type);
    httpd_add_header(request, "Cache-Control", "no-store");
    resume(request);
}

void httpd_reply(struct httpd_request *request, unsigned status, const char *type,
                 const struct buffer *body)
{
    set_response(
        request, status, type,
        libmhd.create_response_from_buffer(body->length, body->data, MHD_RESPMEM_MUST_COPY));
    request->reply_length = body->length;
    set_deadline(request, body->length, 0);
}

static ssize_t on_stream_writable(void *ctx, uint64_t position, char *into, size_t room)
{
    struct httpd_request *request = ctx;
    size_t count = MIN(room, request->unsent.length);
    if (request->is_aborted)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (count == 0 && request->has_ended)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (count == 0)
        suspend(request);
    if (request->is_unbounded && count == 0)
        uv_timer_stop(&request->deadline);
    else if (request->is_unbounded)
        set_deadline(request, 0, 0);
    if (count == 0 && request->reader->writable)
        request->reader->writable(request->ctx);
    memcpy(into, buffer_text(&request->unsent), count);
    buffer_drop(&request->unsent, count);
    return (ssize_t)count;
}

void httpd_open_stream(struct httpd_request *request, const char *type)
{
    set_response(request, MHD_HTTP_OK, type,
                 libmhd.create_response_from_callback(MHD_SIZE_UNKNOWN, 16 * KIB,
                                                      on_stream_writable, request, NULL));
}

void httpd_open_sized_stream(struct httpd_request *request, const char *type, uint64_t size)
{
    request->is_sized = true;
    set_response(
        request, MHD_HTTP_OK, type,
        libmhd.create_response_from_callback(size, 128 * KIB, on_stream_writable, request, NULL));
    set_deadline(request, 0, 0);
}

static void on_upgraded(void *ctx, struct MHD_Connection *mhd, void *state, const char *bytes,
                        size_t length, MHD_socket fd, struct MHD_UpgradeResponseHandle *upgrade)
{
    struct httpd_request *request = ctx;
    request->upgrade = upgrade;
    uv_poll_stop(&request->hang_up);
    uv_timer_stop(&request->deadline);
    if (request->is_aborted)
        abort_connection(request, NULL);
    else
        request->upgraded(request->ctx, fd, bytes, length);
}

void httpd_upgrade(struct httpd_request *request, httpd_upgraded_cb *upgraded)
{
    request->upgraded = upgraded;
    set_response(request, MHD_HTTP_SWITCHING_PROTOCOLS, NULL,
                 libmhd.create_response_for_upgrade(on_upgraded, request));
}

void httpd_write(struct httpd_request *request, struct buffer *bytes, bool is_last)
{
    request->streamed += bytes->length;
    buffer_move(&request->unsent, bytes, bytes->length);
    request->has_ended = is_last;
    if (request->is_unbounded && uv_is_active((uv_handle_t *)&request->deadline))
        ; /* more to send is no progress */
    else if (request->is_sized || request->is_unbounded)
        set_deadline(request, request->streamed, (uv_hrtime() - request->began_ns) / 1000000);
    else if (is_last)
        set_deadline(request, request->unsent.length, 0);
    resume(request);
}

/* Requests */

const char *httpd_header(const struct httpd_request *request, const char *name)
{
    return libmhd.lookup_connection_value(request->mhd, MHD_HEADER_KIND, name);
}

const char *httpd_query(const struct httpd_request *request, const char *name)
{
    return libmhd.lookup_connection_value(request->mhd, MHD_GET_ARGUMENT_KIND, name);
}

struct header_copy {
    bool (*is_dropped)(const char *name);
    struct buffer *into;
};

static enum MHD_Result copy_header(void *ctx, enum MHD_ValueKind kind, const char *name,
                                   const char *value)
{
    struct header_copy *copy = ctx;
    if (!copy->is_dropped(name) && !strpbrk(name, "\r\n") && !strpbrk(value ?: "", "\r\n"))
        buffer_printf(copy->into, "%s: %s\r\n", name, value ?: "");
    return MHD_YES;
}

void httpd_copy_headers(const struct httpd_request *request, bool (*is_dropped)(const char *name),
                        struct buffer *into)
{
    libmhd.get_connection_values(request->mhd, MHD_HEADER_KIND, copy_header,
                                 &(struct header_copy){ is_dropped, into });
}

void httpd_pause_reading(struct httpd_request *request, bool is_paused)
{
    bool resumes = request->is_paused && !is_paused && !request->is_read;
    request->is_paused = is_paused;
    if (!resumes)
        return;
    set_deadline(request, 0, 0);
    resume(request);
}

static enum MHD_Result on_form_data(void *ctx, enum MHD_ValueKind kind, const char *key,
                                    const char *filename, const char *type, const char *encoding,
                                    const char *bytes, uint64_t offset, size_t length)
{
    struct httpd_request *request = ctx;
    if (key && strcmp(key, "file") == 0)
        request->part(request->ctx, filename ?: "", offset, bytes, length);
    return MHD_YES;
}

static bool end_form(struct httpd_request *request)
{
    struct MHD_PostProcessor *form = request->form;
    request->form = NULL;
    return form && libmhd.destroy_post_processor(form) == MHD_YES;
}

bool httpd_parse_form(struct httpd_request *request, const char *bytes, size_t length,
                      httpd_part_cb *part)
{
    request->part = part;
    if (length == 0)
        return end_form(request);
    request->form =
        request->form
            ?: libmhd.create_post_processor(request->mhd, FORM_BUFFER, on_form_data, request);
    return request->form && libmhd.post_process(request->form, bytes, length) == MHD_YES;
}

bool httpd_is_cross_origin(const struct httpd_request *request)
{
    const char *origin = httpd_header(request, "Origin");
    const char *scheme_end = origin ? strstr(origin, "://") : NULL;
    return origin && (!scheme_end || strcasecmp(scheme_end + strlen("://"),
                                                httpd_header(request, "Host") ?: "") != 0);
}

uint64_t httpd_body_length(const struct httpd_request *request)
{
    return strtoull(httpd_header(request, "Content-Length") ?: "0", NULL, 10);
}

void httpd_read(struct httpd_request *request, const struct httpd_reader *reader, void *ctx)
{
    request->reader = reader;
    request->ctx = ctx;
}

static enum MHD_Result send_response(struct httpd_request *request)
{
    return libmhd.queue_response(request->mhd, request->status, request->response);
}

static enum MHD_Result on_headers(struct httpd_request *request, const char *method,
                                  const char *path)
{
    request->method = method;
    request->path = path;
    request->began_ns = uv_hrtime();
    move_to(request, false);
    set_deadline(request, 0, 0);
    request->httpd->spec.begin(request->httpd->spec.ctx, request);
    /* A request without a reader stays evictable. Otherwise unauthenticated clients could fill the
     * server with unfinished bodies. */
    if (!request->reader)
        move_to(request, true);
    /* libmicrohttpd misses a hang-up that arrives together with part of a body. */
    if (request->is_unbounded)
        uv_poll_start(&request->hang_up, UV_DISCONNECT, on_hang_up);
    bool replies_early =
        request->response && !request->is_unbounded && httpd_body_length(request) > MAX_DISCARDED;
    return replies_early ? send_response(request) : MHD_YES;
}

static enum MHD_Result on_body_chunk(struct httpd_request *request, const char *bytes,
                                     size_t length)
{
    request->received += length;
    if (!request->is_unbounded &&
        request->received > (request->reader ? 2 * request->httpd->spec.max_body : MAX_DISCARDED))
        return MHD_NO;
    if (request->reader && !request->response)
        request->reader->body(request->ctx, bytes, length);
    set_deadline(request, request->received, (uv_hrtime() - request->began_ns) / 1000000);
    if (request->is_paused && !request->response && !request->is_aborted) {
        uv_timer_stop(&request->deadline);
        suspend(request);
    }
    return MHD_YES;
}

static enum MHD_Result on_body_end(struct httpd_request *request)
{
    if (!request->is_read && !request->response) {
        uv_timer_stop(&request->deadline);
        request->reader->end(request->ctx);
    }
    request->is_read = true;
    if (request->response)
        return send_response(request);
    suspend(request);
    return MHD_YES;
}

static enum MHD_Result on_request(void *ctx, struct MHD_Connection *mhd, const char *path,
                                  const char *method, const char *version, const char *bytes,
                                  size_t *length, void **state)
{
    struct httpd_request *request = *state;
    size_t count = *length;
    *length = 0;
    if (request)
        return request->is_aborted ? MHD_NO
               : count             ? on_body_chunk(request, bytes, count)
                                   : on_body_end(request);
    *state = request =
        libmhd.get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    return request ? on_headers(request, method, path) : MHD_NO;
}

static void *on_target(void *ctx, const char *target, struct MHD_Connection *mhd)
{
    struct httpd_request *request =
        libmhd.get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (request) {
        free(request->target);
        request->target = xstrdup(target ?: "");
    }
    return NULL;
}

static void on_request_completed(void *ctx, struct MHD_Connection *mhd, void **state,
                                 enum MHD_RequestTerminationCode code)
{
    struct httpd_request *request = *state;
    if (!request)
        return;
    end_form(request);
    uv_poll_stop(&request->hang_up);
    request->upgrade = NULL;
    if (request->reader)
        request->reader->gone(request->ctx);
    request->httpd->spec.done(request->httpd->spec.ctx, request);
    if (request->response)
        libmhd.destroy_response(request->response);
    buffer_clear(&request->unsent);
    request->response = NULL;
    request->reader = NULL;
    request->principal = NULL;
    request->status = 0;
    request->received = request->streamed = request->reply_length = 0;
    request->is_read = request->is_sized = request->has_ended = false;
    request->is_unbounded = request->is_paused = false;
    move_to(request, true);
    uv_timer_start(&request->deadline, on_too_slow, IDLE_TIMEOUT_MS, 0);
}

/* Connections */

static struct httpd_request *connection_new(struct httpd *httpd, struct MHD_Connection *mhd)
{
    struct httpd_request *request = xmalloc(sizeof *request);
    *request = (struct httpd_request){ .httpd = httpd, .mhd = mhd, .is_idle = true };
    request->fd = libmhd.get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    request->peer = endpoint_of(
        libmhd.get_connection_info(mhd, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
    if (uv_poll_init(httpd->ready.loop, &request->hang_up, request->fd) < 0) {
        shutdown(request->fd, SHUT_RDWR);
        free(request);
        return NULL;
    }
    uv_timer_init(httpd->ready.loop, &request->deadline);
    set_deadline(request, 0, 0);
    TAILQ_INSERT_TAIL(&httpd->idle, request, link);
    if (++httpd->count > httpd->max_connections) {
        struct httpd_request *oldest = TAILQ_FIRST(&httpd->idle);
        abort_connection(oldest, "crowded");
        move_to(oldest, false);
    }
    return request;
}

static void on_deadline_closed(uv_handle_t *handle)
{
    struct httpd_request *request =
        container_of((uv_timer_t *)handle, struct httpd_request, deadline);
    free(request->target);
    free(request);
}

static void on_hang_up_closed(uv_handle_t *handle)
{
    struct httpd_request *request =
        container_of((uv_poll_t *)handle, struct httpd_request, hang_up);
    uv_close((uv_handle_t *)&request->deadline, on_deadline_closed);
}

static void on_connection(void *ctx, struct MHD_Connection *mhd, void **state,
                          enum MHD_ConnectionNotificationCode code)
{
    struct httpd *httpd = ctx;
    struct httpd_request *request = *state;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = connection_new(httpd, mhd);
    } else if (request) {
        TAILQ_REMOVE(request->is_idle ? &httpd->idle : &httpd->busy, request, link);
        httpd->count--;
        /* If libmicrohttpd had stopped accepting connections, it can resume. */
        uv_idle_start(&httpd->pending_work, on_pending_work);
        uv_timer_stop(&request->deadline);
        uv_close((uv_handle_t *)&request->hang_up, on_hang_up_closed);
    }
}

struct httpd *httpd_open(uv_loop_t *loop, const struct httpd_spec *spec, struct error *err)
{
    if (libmhd_load(err) < 0)
        return NULL;
    struct httpd *httpd = xmalloc(sizeof *httpd);
    *httpd = (struct httpd){ .spec = *spec,
                             .max_connections = MIN(open_files_limit() / 4, MAX_CONNECTIONS) };
    TAILQ_INIT(&httpd->idle);
    TAILQ_INIT(&httpd->busy);
    httpd->daemon = libmhd.start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE |
            (spec->key ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_request, httpd, MHD_OPTION_LISTEN_SOCKET, spec->listener,
        MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)(httpd->max_connections + httpd->max_connections / 4),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, spec->buffer_size ?: 32 * KIB,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL, MHD_OPTION_NOTIFY_COMPLETED,
        on_request_completed, httpd, MHD_OPTION_NOTIFY_CONNECTION, on_connection, httpd,
        spec->key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, spec->key, MHD_OPTION_HTTPS_MEM_CERT,
        spec->certificate, MHD_OPTION_HTTPS_PRIORITIES, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1",
        MHD_OPTION_END);
    if (!httpd->daemon) {
        error_set(err, ERR_UNAVAILABLE, "libmicrohttpd failed to start. %s",
                  spec->key ? "Check that --tls-cert and --tls-key are PEM files that belong "
                              "together, and that the key has no password."
                            : "Check the limits on memory and open files.");
        free(httpd);
        return NULL;
    }
    uv_idle_init(loop, &httpd->pending_work);
    uv_poll_init(loop, &httpd->ready,
                 libmhd.get_daemon_info(httpd->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_poll_start(&httpd->ready, UV_READABLE, on_ready);
    uv_idle_start(&httpd->pending_work, on_pending_work);
    return httpd;
}

static void on_pending_work_closed(uv_handle_t *handle)
{
    free(container_of((uv_idle_t *)handle, struct httpd, pending_work));
}

static void on_ready_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&container_of((uv_poll_t *)handle, struct httpd, ready)->pending_work,
             on_pending_work_closed);
}

/* Aborting resumes each connection, because libmicrohttpd cannot stop while any is suspended. */
void httpd_close(struct httpd *httpd)
{
    struct httpd_request *request;
    TAILQ_FOREACH (request, &httpd->busy, link)
        abort_connection(request, NULL);
    uv_close((uv_handle_t *)&httpd->ready, on_ready_closed);
    libmhd.stop_daemon(httpd->daemon);
    uv_idle_stop(&httpd->pending_work);
}
