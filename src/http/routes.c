#include "http/routes.h"

#include <strings.h>

#include "base/json_log.h"
#include "base/json_prescan.h"
#include "http/download.h"
#include "http/errors.h"
#include "http/exchange.h"
#include "mcp/elicitation.h"
#include "net/listen.h"
#include "os/fd.h"
#include "sandbox/usage/metrics.h"
#include "store/outbox.h"

#define UPLOAD_BUFFER_SIZE (128 * KIB)

struct principal *routes_principal(struct routes *routes, const char *name)
{
    struct principal *principal;
    LIST_FOREACH (principal, &routes->principals, link)
        if (streq(principal->name, name))
            return principal;
    principal = xzalloc(sizeof *principal);
    snprintf(principal->name, sizeof principal->name, "%s", name);
    principal->client = (struct client){ .manager = routes->manager, .principal = principal->name };
    principal->peer = (struct mcp_peer){ .server = routes->server, .client = &principal->client };
    LIST_INSERT_HEAD(&routes->principals, principal, link);
    return principal;
}

void routes_replace_tokens(struct routes *routes, struct tokens *tokens)
{
    tokens_clear(&routes->tokens);
    routes->tokens = *tokens;
    routes->manager->principal_count = tokens->principal_count;
    *tokens = (struct tokens){ 0 };

    struct principal *each;
    LIST_FOREACH (each, &routes->principals, link) {
        bool was_revoked = each->is_revoked;
        each->is_revoked = !tokens_have_principal(&routes->tokens, each->name);
        if (each->is_revoked && !was_revoked)
            log_line("%s has no token left; sandboxes stopped: %zu.", each->name,
                     manager_revoke(routes->manager, each->name));
    }
}

void routes_end_request(struct routes *routes)
{
    if (--routes->load.requests == 0 && routes->is_draining)
        routes->drained(routes);
}

/* Returns NULL after refusing the request. */
static struct principal *authenticate(struct routes *routes, struct httpd_request *request)
{
    const char *name =
        routes->options->no_auth
            ? LOCAL_PRINCIPAL
            : tokens_find(&routes->tokens, httpd_header(request, "Authorization") ?: "");
    if (!name) {
        http_refuse(
            request, 401,
            "The token is missing or unknown. Send the header `Authorization: Bearer TOKEN`, "
            "with one from this server's operator.");
        return NULL;
    }
    struct principal *principal = routes_principal(routes, name);
    request->principal = principal->name;
    return principal;
}

/* Prevents DNS rebinding. A hostile page can point its own name at this server, but cannot make the
 * Host header an IP address. */
static bool is_our_host(const struct routes *routes, const char *host)
{
    const json_t *names = routes->options->hosts;
    bool is_ours = host_is_address(host) || streq(host, "localhost");
    struct endpoint named;
    for (size_t i = 0; i < json_array_size(names); i++)
        is_ours |= endpoint_parse(json_string_value(json_array_get(names, i)), &named) &&
                   streq(named.host, host);
    return is_ours;
}

static bool check_host_and_origin(const struct routes *routes, struct httpd_request *request,
                                  struct endpoint *host)
{
    const char *authority = httpd_header(request, "Host") ?: "";
    if (!endpoint_parse(authority, host) || !is_our_host(routes, host->host))
        http_refuse(request, 403,
                    "The server does not answer to the Host '%.200s'. Use its address, or have its "
                    "operator add that name with --http-host.",
                    authority);
    else if (httpd_is_cross_origin(request))
        http_refuse(request, 403, "Web pages may not call this server. Send no Origin header.");
    return !request->status;
}

static void reply_text(struct httpd_request *request, unsigned status, const char *text)
{
    auto_buffer struct buffer body = { 0 };
    buffer_puts(&body, text);
    httpd_reply(request, status, "text/plain", &body);
}

/* A reverse proxy on this machine also connects from loopback, so the headers are checked too. */
static bool is_local(const struct httpd_request *request, const struct endpoint *host)
{
    return host_is_loopback(request->peer.host) && host_is_sandbox_local(host->host) &&
           !httpd_header(request, "Forwarded") && !httpd_header(request, "X-Forwarded-For");
}

static void serve_metrics(struct routes *routes, struct httpd_request *request,
                          const struct endpoint *host)
{
    auto_buffer struct buffer text = { 0 };
    if (!is_local(request, host) && !authenticate(routes, request))
        return;
    metrics_print(routes->manager, &text);
    metrics_print_gauge(&text, "sandpit_http_requests_in_flight",
                        "Requests to /mcp and downloads that are under way.",
                        routes->load.requests);
    httpd_reply(request, 200, "text/plain; version=0.0.4", &text);
}

static void serve_mcp(struct routes *routes, struct httpd_request *request,
                      const struct endpoint *host)
{
    struct principal *principal = authenticate(routes, request);
    if (!principal)
        return;
    principal->client.reached_at = *host;
    principal->client.is_reached_by_tls =
        routes->options->key ||
        starts_with(httpd_header(request, "X-Forwarded-Proto") ?: "", "https");
    if (streq(request->method, "POST"))
        exchange_begin(routes, principal, request);
    else
        http_refuse(
            request, 405,
            "Send each message by POST. There is no stream to GET, and no session to DELETE.");
}

static bool only_reads(const struct httpd_request *request)
{
    return streq(request->method, "GET") || streq(request->method, "HEAD");
}

static bool is_get(const struct httpd_request *request, const char *path)
{
    return streq(request->path, path) && only_reads(request);
}

static void serve_delete(struct routes *routes, struct httpd_request *request)
{
    const struct principal *principal = authenticate(routes, request);
    if (principal)
        download_delete(routes, principal, request);
}

static void on_begin(void *ctx, struct httpd_request *request)
{
    struct routes *routes = ctx;
    struct endpoint host;
    if (routes->serve_port && routes->serve_port(routes, request))
        return;
    if (is_get(request, "/healthz"))
        reply_text(request, routes->is_draining ? 503 : 200,
                   routes->is_draining ? "draining\n" : "ok\n");
    else if (!check_host_and_origin(routes, request, &host))
        return;
    else if (is_get(request, "/metrics"))
        serve_metrics(routes, request, &host);
    else if (streq(request->path, "/mcp") || streq(request->path, "/mcp/"))
        serve_mcp(routes, request, &host);
    else if (starts_with(request->path, OUTBOX_URL_PREFIX) && only_reads(request))
        download_begin(routes, request);
    else if (starts_with(request->path, OUTBOX_URL_PREFIX) && streq(request->method, "DELETE"))
        serve_delete(routes, request);
    else if (routes->serve_e2b)
        routes->serve_e2b(routes, request);
    else
        http_refuse(request, 404,
                    "There is nothing here. MCP is at /mcp; there are also /healthz and /metrics.");
}

/* Neither the path nor any header is logged, because either may contain a token. */
static void on_done(void *ctx, struct httpd_request *request)
{
    const struct routes *routes = ctx;
    if (is_get(request, "/healthz") || (is_get(request, "/metrics") && request->status == 200))
        return;
    if (request->status >= 400)
        metrics_count_refusal(routes->manager->metrics, http_error_reason(request->status));
    if (json_log_is_on())
        json_log(json_pack("{s:s, s:s, s:s*, s:i, s:I}", "message", "request", "peer",
                           request->peer.host, "principal", request->principal, "status",
                           request->status, "duration_ms",
                           (json_int_t)((uv_hrtime() - request->began_ns) / 1000000)));
}

static void on_aborted(void *ctx, const char *reason)
{
    const struct routes *routes = ctx;
    metrics_count_refusal(routes->manager->metrics, reason);
}

/* Avoids read_file_at, because the file may be a pipe. */
static int read_pem(const char *path, struct buffer *into, struct error *err)
{
    auto_fd int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (path && (fd < 0 || read_all(fd, MIB, into) < 0))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Cannot read %s: %m. Check --tls-cert and --tls-key.", path);
    buffer_puts(into, "\n");
    return 0;
}

int routes_open(struct routes *routes, struct error *err)
{
    const struct http_options *options = routes->options;
    auto_buffer struct buffer certificate = { 0 }, key = { 0 };
    if (read_pem(options->certificate, &certificate, err) < 0 ||
        read_pem(options->key, &key, err) < 0)
        return -1;
    routes->port = options->endpoint.port;
    struct httpd_spec spec = { .listener = listen_on(options->endpoint.host, &routes->port),
                               .certificate = certificate.data,
                               .key = options->key ? key.data : NULL,
                               .buffer_size = routes->serve_e2b ? UPLOAD_BUFFER_SIZE : 0,
                               .max_body = MESSAGE_MAX_BYTES,
                               .begin = on_begin,
                               .done = on_done,
                               .aborted = on_aborted,
                               .ctx = routes };
    if (spec.listener < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "Cannot listen on %s: %m. Give --http another address or port.",
                    options->address);
    routes->httpd = httpd_open(routes->manager->loop, &spec, err);
    return routes->httpd ? 0 : -1;
}

void routes_close(struct routes *routes)
{
    struct httpd *httpd = routes->httpd;
    routes->httpd = NULL;
    if (httpd)
        httpd_close(httpd);
}

void routes_free(struct routes *routes)
{
    for (struct principal *each = LIST_FIRST(&routes->principals), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        elicitation_clear(&each->peer);
        free(each);
    }
    tokens_clear(&routes->tokens);
}

char *routes_url(const struct http_options *options, uint16_t port)
{
    struct endpoint shown = options->endpoint;
    if (json_array_size(options->hosts) > 0)
        endpoint_parse(json_string_value(json_array_get(options->hosts, 0)), &shown);
    shown.port = port;
    auto_free char *authority = endpoint_format(&shown);
    return xasprintf("%s://%s/mcp", options->key ? "https" : "http", authority);
}
