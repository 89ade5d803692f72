#include "ui/server.h"

#include <openssl/crypto.h>

#include "archive/unpack.h"
#include "net/listen.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "ui/workers.h"
#include "wire/helper_control.h"

#define MAX_BODY (16 * KIB)
#define MAX_WORKERS 32
#define PART_SIZE (256 * KIB)

#define CONTENT_POLICY                                                                  \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "         \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " \
    "require-trusted-types-for 'script'; trusted-types 'none'"

/* Freed once the request is gone and its worker has answered. */
struct exchange {
    struct ui_server *server;
    struct httpd_request *request; /* NULL once it is gone */
    json_t *action;                /* NULL if it comes in the body */
    struct buffer received;
    uv_poll_t poll;
    int worker, answer;
    bool is_working;
};

/* Replies */

static void add_protective_headers(struct httpd_request *request)
{
    httpd_add_header(request, "Content-Security-Policy", CONTENT_POLICY);
    httpd_add_header(request, "X-Content-Type-Options", "nosniff");
    httpd_add_header(request, "Referrer-Policy", "no-referrer");
    httpd_add_header(request, "Cross-Origin-Opener-Policy", "same-origin");
    httpd_add_header(request, "Cross-Origin-Resource-Policy", "same-origin");
}

static void reply(struct httpd_request *request, unsigned status, const char *type,
                  const char *text)
{
    auto_buffer struct buffer body = { 0 };
    buffer_puts(&body, text);
    httpd_reply(request, status, type, &body);
    add_protective_headers(request);
}

static void refuse(struct httpd_request *request, unsigned status, const char *why)
{
    reply(request, status, "text/plain; charset=utf-8", why);
}

static void serve_file(struct httpd_request *request, const char *name)
{
    static const struct {
        const char *suffix, *type;
    } types[] = { { ".html", "text/html; charset=utf-8" },
                  { ".css", "text/css; charset=utf-8" },
                  { ".js", "text/javascript; charset=utf-8" },
                  { ".svg", "image/svg+xml" } };
    for (const struct embedded *file = embedded_files; file->name; file++)
        for (size_t i = 0; streq(file->name, name) && i < ARRAY_LEN(types); i++)
            if (starts_with(name, "ui") && streq(strrchr(name, '.') ?: "", types[i].suffix))
                reply(request, 200, types[i].type, file->data);
    if (!request->status)
        refuse(request, 404, "There is no such file.");
}

/* Actions */

static void free_if_unused(struct exchange *exchange)
{
    if (exchange->request || exchange->is_working)
        return;
    closep(&exchange->answer);
    json_decref(exchange->action);
    buffer_clear(&exchange->received);
    free(exchange);
}

static void on_gone(void *ctx)
{
    struct exchange *exchange = ctx;
    exchange->request = NULL;
    free_if_unused(exchange);
}

/* The file is in memory, so reading it does not block. */
static void on_writable(void *ctx)
{
    struct exchange *exchange = ctx;
    auto_buffer struct buffer part = { 0 };
    ssize_t count = read(exchange->answer, buffer_reserve(&part, PART_SIZE), PART_SIZE);
    buffer_commit(&part, (size_t)MAX(count, 0));
    httpd_write(exchange->request, &part, part.length < PART_SIZE);
}

static void send_answer(struct exchange *exchange, const json_t *answer)
{
    struct error err;
    if (!answer) {
        refuse(exchange->request, 500, "The process that handled this has died. Try again.");
    } else if (report_check(answer, &err) < 0) {
        refuse(exchange->request, err.code == ERR_NOT_FOUND ? 404 : 422, err.message);
    } else {
        off_t size = lseek(exchange->answer, 0, SEEK_END);
        lseek(exchange->answer, 0, SEEK_SET);
        httpd_open_sized_stream(exchange->request, json_get_string(answer, "type", ""),
                                (uint64_t)MAX(size, 0));
        add_protective_headers(exchange->request);
        on_writable(exchange);
    }
}

static void on_poll_closed(uv_handle_t *handle)
{
    struct exchange *exchange = handle->data;
    exchange->server->working--;
    exchange->is_working = false;
    free_if_unused(exchange);
}

static void on_answer(uv_poll_t *poll, int status, int events)
{
    struct exchange *exchange = poll->data;
    json_auto_t *answer = helper_control_receive(exchange->worker, &exchange->answer);
    uv_close((uv_handle_t *)poll, on_poll_closed);
    closep(&exchange->worker);
    if (exchange->request)
        send_answer(exchange, answer);
}

static void start_worker(struct exchange *exchange)
{
    struct ui_server *server = exchange->server;
    exchange->worker =
        server->working < MAX_WORKERS ? workers_start(server->workers, exchange->action) : -1;
    if (exchange->worker < 0 || uv_poll_init(server->loop, &exchange->poll, exchange->worker) < 0) {
        closep(&exchange->worker);
        refuse(exchange->request, 503, "Too many requests are under way. Try again shortly.");
        return;
    }
    server->working++;
    exchange->is_working = true;
    exchange->poll.data = exchange;
    uv_unref((uv_handle_t *)&exchange->poll);
    uv_poll_start(&exchange->poll, UV_READABLE, on_answer);
}

static void on_body(void *ctx, const char *bytes, size_t length)
{
    struct exchange *exchange = ctx;
    buffer_append(&exchange->received, bytes, length);
    if (exchange->received.length > MAX_BODY)
        refuse(exchange->request, 413, "The request is too large.");
}

static void on_end(void *ctx)
{
    struct exchange *exchange = ctx;
    exchange->action =
        exchange->action
            ?: json_parse_object(buffer_text(&exchange->received), exchange->received.length);
    if (exchange->action)
        start_worker(exchange);
    else
        refuse(exchange->request, 400, "The body is not a JSON object.");
}

static void begin_action(struct ui_server *server, struct httpd_request *request, json_t *action)
{
    static const struct httpd_reader reader = { on_body, on_end, on_gone, on_writable };
    struct exchange *exchange = xmalloc(sizeof *exchange);
    *exchange = (struct exchange){ server, request, action, .worker = -1, .answer = -1 };
    httpd_read(request, &reader, exchange);
}

/* Routing */

/* `path` is SANDBOX/CURSOR. */
static json_t *image_action(const char *path)
{
    size_t length = strcspn(path, "/");
    return json_pack("{s:s, s:o, s:I}", "action", "image", "sandbox", json_from_bytes(path, length),
                     "cursor",
                     (json_int_t)strtoll(path + length + (path[length] == '/'), NULL, 10));
}

/* A page that has rebound its own name to this address still sends that name. Any port will do,
 * since an SSH tunnel may change it. */
static bool is_for_loopback(const struct httpd_request *request)
{
    struct endpoint host;
    return endpoint_parse(httpd_header(request, "Host") ?: "", &host) &&
           (host_is_loopback(host.host) || streq(host.host, "localhost"));
}

/* Returns the rest of the path, or NULL. */
static const char *after_token(const struct ui_server *server, const char *path)
{
    size_t length = strlen(server->token);
    return strlen(path) > length + 1 && CRYPTO_memcmp(path + 1, server->token, length) == 0 &&
                   path[length + 1] == '/'
               ? path + length + 2
               : NULL;
}

static void on_begin(void *ctx, struct httpd_request *request)
{
    struct ui_server *server = ctx;
    const char *path = after_token(server, request->path);
    if (!is_for_loopback(request) || httpd_is_cross_origin(request))
        refuse(request, 403, "Only this page itself, at a loopback address, may use this server.");
    else if (!path)
        refuse(request, 403,
               "Open the whole address that `sandpit ui` printed. It is new each time.");
    else if (streq(request->method, "POST") && streq(path, "api"))
        begin_action(server, request, NULL);
    else if (!streq(request->method, "GET"))
        refuse(request, 405, "This address only takes GET.");
    else if (starts_with(path, "images/"))
        begin_action(server, request, image_action(path + strlen("images/")));
    else
        serve_file(request, *path ? path : "ui.html");
}

static void on_done(void *ctx, struct httpd_request *request)
{
}

static void on_aborted(void *ctx, const char *reason)
{
}

int ui_open(struct ui_server *server, uv_loop_t *loop, int workers, uint16_t *port,
            struct error *err)
{
    *server = (struct ui_server){ .loop = loop, .workers = workers };
    secret_generate(server->token);
    int listener = listen_on("127.0.0.1", port);
    if (listener < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot listen on port %u: %m. Choose another --port.",
                    *port);
    server->httpd = httpd_open(loop,
                               &(struct httpd_spec){ .listener = listener,
                                                     .max_body = MAX_BODY,
                                                     .begin = on_begin,
                                                     .done = on_done,
                                                     .aborted = on_aborted,
                                                     .ctx = server },
                               err);
    return server->httpd ? 0 : -1;
}

void ui_close(struct ui_server *server)
{
    if (server->httpd)
        httpd_close(server->httpd);
    server->httpd = NULL;
}
