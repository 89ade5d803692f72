#include "e2b/router.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "base/base64.h"
#include "e2b/handlers.h"
#include "e2b/record.h"
#include "e2b/uploads.h"

#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"
#define ANY_STATE (ROUTE_OF_SANDBOX | ROUTE_TAKES_PAUSED)

/* A path may also begin with /v2 or /v3. */
// clang-format off
static const struct e2b_route control_routes[] = {
    { SERVICE_CONTROL, "POST", "/sandboxes", e2b_create, 0, OPERATION_CREATE, "e2b.create" },
    { SERVICE_CONTROL, "GET", "/sandboxes", e2b_list_sandboxes, 0, OPERATION_LIST, "e2b.list" },
    { SERVICE_CONTROL, "GET", "/sandboxes/*", e2b_get, ANY_STATE, OPERATION_LIST, NULL },
    { SERVICE_CONTROL, "DELETE", "/sandboxes/*", e2b_kill, ANY_STATE, OPERATION_KILL, "e2b.kill" },
    { SERVICE_CONTROL, "POST", "/sandboxes/*/connect", e2b_connect, ANY_STATE, OPERATION_CREATE, "e2b.connect" },
    { SERVICE_CONTROL, "POST", "/sandboxes/*/timeout", e2b_set_timeout, ROUTE_OF_SANDBOX, OPERATION_WAIT, "e2b.timeout" },
    { SERVICE_CONTROL, "POST", "/sandboxes/*/pause", e2b_pause, ROUTE_OF_SANDBOX, OPERATION_PAUSE, "e2b.pause" },
    { SERVICE_CONTROL, "POST", "/sandboxes/*/fork", e2b_fork, ROUTE_OF_SANDBOX, OPERATION_SNAPSHOT, "e2b.fork" },
    { SERVICE_CONTROL, "POST", "/sandboxes/*/snapshots", e2b_save_snapshot, ROUTE_OF_SANDBOX, OPERATION_SNAPSHOT, "e2b.snapshot" },
    { SERVICE_CONTROL, "PUT", "/sandboxes/*/network", e2b_set_network, ROUTE_OF_SANDBOX, OPERATION_WAIT, "e2b.network" },
    { SERVICE_CONTROL, "GET", "/sandboxes/*/metrics", e2b_get_metrics, ROUTE_OF_SANDBOX, OPERATION_COPY, NULL },
    { SERVICE_CONTROL, "GET", "/snapshots", e2b_list_snapshots, 0, OPERATION_LIST, "e2b.list" },
    { SERVICE_CONTROL, "POST", "/templates", e2b_request_build, 0, OPERATION_CREATE, NULL },
    { SERVICE_CONTROL, "DELETE", "/templates/*", e2b_delete_template, 0, OPERATION_KILL, "e2b.delete_template" },
    { SERVICE_CONTROL, "GET", "/templates/aliases/*", e2b_find_template, 0, OPERATION_LIST, NULL },
    { SERVICE_CONTROL, "GET", "/templates/*/files/*", e2b_offer_upload, 0, OPERATION_CREATE, NULL },
    { SERVICE_CONTROL, "POST", "/templates/*/builds/*", e2b_start_build, 0, OPERATION_LIST, NULL },
    { SERVICE_CONTROL, "GET", "/templates/*/builds/*/status", e2b_get_build, 0, OPERATION_LIST, NULL },
    { 0 },
};

static const struct e2b_route envd_routes[] = {
    { SERVICE_FILES, "GET", "/files", e2b_download, 0, OPERATION_COPY, "e2b.read" },
    { SERVICE_FILES, "POST", "/files", e2b_upload, ROUTE_STREAMS_BODY, OPERATION_COPY, "e2b.write" },
    { SERVICE_RPC_STREAM, "POST", PROCESS "Start", e2b_start_command, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_RPC_STREAM, "POST", PROCESS "Connect", e2b_attach, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_RPC_STREAM, "POST", PROCESS "StreamInput", e2b_stream_input, ROUTE_NO_OPERATION | ROUTE_STREAMS_BODY, 0, NULL },
    { SERVICE_RPC, "POST", PROCESS "List", e2b_list_commands, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_RPC, "POST", PROCESS "SendInput", e2b_send_input, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_RPC, "POST", PROCESS "CloseStdin", e2b_close_stdin, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_RPC, "POST", PROCESS "SendSignal", e2b_send_signal, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_RPC, "POST", PROCESS "Update", e2b_resize, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_RPC, "POST", FILESYSTEM "Stat", e2b_stat, 0, OPERATION_COPY, "e2b.stat" },
    { SERVICE_RPC, "POST", FILESYSTEM "ListDir", e2b_list_directory, 0, OPERATION_COPY, "e2b.list_directory" },
    { SERVICE_RPC, "POST", FILESYSTEM "MakeDir", e2b_make_directory, 0, OPERATION_COPY, "e2b.make_directory" },
    { SERVICE_RPC, "POST", FILESYSTEM "Move", e2b_move, 0, OPERATION_COPY, "e2b.move" },
    { SERVICE_RPC, "POST", FILESYSTEM "Remove", e2b_remove, 0, OPERATION_COPY, "e2b.remove" },
    { SERVICE_RPC_STREAM, "POST", FILESYSTEM "WatchDir", e2b_watch, 0, OPERATION_COPY, "e2b.watch" },
    { SERVICE_RPC, "POST", FILESYSTEM "CreateWatcher", e2b_create_watcher, 0, OPERATION_COPY, "e2b.watch" },
    { SERVICE_RPC, "POST", FILESYSTEM "GetWatcherEvents", e2b_poll_watcher, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_RPC, "POST", FILESYSTEM "RemoveWatcher", e2b_remove_watcher, ROUTE_NO_OPERATION, 0, NULL },
    { 0 },
};

static const struct e2b_route interpreter_routes[] = {
    { SERVICE_INTERPRETER, "POST", "/execute", e2b_execute, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_INTERPRETER, "GET", "/contexts", e2b_list_contexts, ROUTE_NO_OPERATION, 0, NULL },
    { SERVICE_INTERPRETER, "POST", "/contexts", e2b_create_context, 0, OPERATION_COPY, "e2b.create_context" },
    { SERVICE_INTERPRETER, "DELETE", "/contexts/*", e2b_remove_context, 0, OPERATION_WAIT, "e2b.remove_context" },
    { SERVICE_INTERPRETER, "POST", "/contexts/*/restart", e2b_restart_context, 0, OPERATION_WAIT, "e2b.restart_context" },
    { 0 },
};

static const struct e2b_route port_route = { SERVICE_PORT, "", "", e2b_forward, ROUTE_STREAMS_BODY, OPERATION_COPY, NULL };
static const struct e2b_route upload_route = { SERVICE_CONTROL, "PUT", UPLOAD_PATH_PREFIX "*", e2b_receive_upload, ROUTE_STREAMS_BODY | ROUTE_NO_OPERATION, 0, NULL };
// clang-format on

static bool matches(struct e2b_call *call, const struct e2b_route *route, const char *path)
{
    return streq(route->method, call->request->method) &&
           parse_path(route->path, path, call->words);
}

/* Each of the next functions returns false once it has answered the request. */

static bool choose_route(struct e2b_call *call, const struct e2b_route *routes, const char *path)
{
    bool is_tags = starts_with(path, "/templates/tags");
    for (call->route = routes; call->route->serve; call->route++)
        if (!is_tags && matches(call, call->route, path))
            return true;
    e2b_refuse_with(call->request, routes->service, 501, "sandpit does not support %.20s %.200s.",
                    call->request->method, path);
    return false;
}

static bool find_sandbox(struct e2b_call *call, const char *id)
{
    call->metadata = record_find(call->e2b, id);
    const struct routes *routes = call->e2b->routes;
    const char *owner = call->metadata ? call->metadata->principal : NULL;
    if (!owner || (call->principal && !streq(call->principal->name, owner)) ||
        !(routes->options->no_auth || tokens_have_principal(&routes->tokens, owner))) {
        e2b_refuse_as_gone(call->request, call->route->service, id);
        return false;
    }
    memcpy(call->id, id, ID_SIZE);
    call->principal = routes_principal(call->e2b->routes, owner);
    return true;
}

static bool check_not_paused(const struct e2b_call *call)
{
    const struct e2b_route *route = call->route;
    bool may_resume =
        route->service != SERVICE_CONTROL && json_get_flag(call->metadata->e2b, "auto_resume");
    if (!record_is_paused(call->metadata) || route->flags & ROUTE_TAKES_PAUSED || may_resume)
        return true;
    if (route->kind == OPERATION_PAUSE)
        e2b_refuse_with(call->request, route->service, 409, "The sandbox is paused already.");
    else
        e2b_refuse_as_gone(call->request, route->service, call->id);
    return false;
}

static bool refuse_token(const struct e2b_call *call, const char *what)
{
    e2b_refuse_with(call->request, call->route->service, 401, "The %s is missing or wrong.", what);
    return false;
}

static bool has_token(const struct e2b_call *call, enum token_kind kind)
{
    const char *header = kind == TOKEN_ENVD ? "X-Access-Token" : "E2B-Traffic-Access-Token";
    return record_has_token(call->id, call->metadata, kind, httpd_header(call->request, header));
}

static bool route_control(struct e2b_call *call)
{
    struct routes *routes = call->e2b->routes;
    const char *path = call->request->path;
    auto_free char *bearer = xasprintf("Bearer %s", httpd_header(call->request, "X-API-KEY") ?: "");
    const char *name =
        routes->options->no_auth ? LOCAL_PRINCIPAL : tokens_find(&routes->tokens, bearer);
    call->route = control_routes;
    if (!name)
        return refuse_token(call, "API key, which is a token of this sandpit server,");
    call->principal = routes_principal(routes, name);
    if (!choose_route(call, control_routes,
                      starts_with(path, "/v2/") || starts_with(path, "/v3/") ? path + 3 : path))
        return false;
    return !(call->route->flags & ROUTE_OF_SANDBOX) ||
           (find_sandbox(call, e2b_word(call, 0)) && check_not_paused(call));
}

static bool answer_health(struct e2b_call *call, const char *id)
{
    call->route = envd_routes;
    if (!find_sandbox(call, id))
        return false;
    if (record_is_paused(call->metadata))
        e2b_refuse_as_gone(call->request, SERVICE_FILES, id);
    else
        httpd_reply(call->request, 204, NULL, &(struct buffer){ 0 });
    return false;
}

static bool route_service(struct e2b_call *call, const char *id)
{
    const char *path = call->request->path;
    unsigned long port =
        strtoul(httpd_header(call->request, "E2b-Sandbox-Port") ?: "", NULL, 10) ?: E2B_ENVD_PORT;
    if (port == E2B_ENVD_PORT && streq(path, "/health"))
        return answer_health(call, id);
    if (port != E2B_ENVD_PORT && port != E2B_INTERPRETER_PORT) {
        e2b_refuse_with(call->request, SERVICE_PORT, 501,
                        "sandpit does not support reaching a port by E2b-Sandbox-Port. Use the "
                        "host name from getHost.");
        return false;
    }
    if (!choose_route(call, port == E2B_ENVD_PORT ? envd_routes : interpreter_routes, path) ||
        !find_sandbox(call, id))
        return false;
    if (!has_token(call, TOKEN_ENVD) && (port == E2B_ENVD_PORT || !has_token(call, TOKEN_TRAFFIC)))
        return refuse_token(call, "sandbox's access token");
    return check_not_paused(call);
}

static bool is_signed_by(const struct e2b_call *call, const struct sandbox *box)
{
    char token[E2B_TOKEN_SIZE];
    unsigned char hash[SHA256_DIGEST_LENGTH];
    const char *expiry = e2b_query(call, "signature_expiration"),
               *given = e2b_query(call, "signature");
    record_token(sandbox_id(box), sandbox_metadata(box), TOKEN_ENVD, token);
    auto_free char *text =
        xasprintf("%s:%s:%s:%s%s%s", e2b_query(call, "path") ?: "",
                  streq(call->request->method, "GET") ? "read" : "write",
                  e2b_query(call, "username") ?: "", token, expiry ? ":" : "", expiry ?: "");
    auto_buffer struct buffer expected = { 0 };
    buffer_puts(&expected, "v1_");
    base64_encode(&expected, SHA256((const unsigned char *)text, strlen(text), hash), sizeof hash);
    size_t length = strcspn(expected.data, "=");
    return strlen(given) == length && CRYPTO_memcmp(given, expected.data, length) == 0;
}

/* The URL names no sandbox, so each one that this server has started is tried. */
static bool route_signed(struct e2b_call *call)
{
    const char *expiry = e2b_query(call, "signature_expiration");
    if (!choose_route(call, envd_routes, "/files"))
        return false;
    const struct sandbox *box =
        e2b_query(call, "signature") ? sandbox_first(call->e2b->manager) : NULL;
    while (box && !(sandbox_metadata(box)->e2b && is_signed_by(call, box)))
        box = sandbox_next(box);
    if (!box)
        return refuse_token(call, "signature");
    if (expiry && strtoll(expiry, NULL, 10) < time(NULL)) {
        e2b_refuse_with(call->request, SERVICE_FILES, 401, "The signature is already expired.");
        return false;
    }
    return find_sandbox(call, sandbox_id(box)) && check_not_paused(call);
}

static bool route_upload(struct e2b_call *call)
{
    call->route = &upload_route;
    call->principal = uploads_find_owner(call->e2b, e2b_word(call, 0));
    return call->principal || refuse_token(call, "upload's token");
}

static bool route_port(struct e2b_call *call, const struct port_host *host)
{
    call->route = &port_route;
    json_array_append_new(call->words, json_integer(host->port));
    if (!find_sandbox(call, host->sandbox))
        return false;
    if (!record_has_token(call->id, call->metadata, TOKEN_HOST, host->token)) {
        e2b_refuse_as_gone(call->request, SERVICE_PORT, call->id);
        return false;
    }
    const json_t *network = json_object_get(call->metadata->e2b, "network");
    if (json_is_false(json_object_get(network, "allowPublicTraffic")) &&
        !has_token(call, TOKEN_TRAFFIC)) {
        e2b_refuse_with(call->request, SERVICE_PORT, 403,
                        "The header E2B-Traffic-Access-Token is missing or wrong.");
        return false;
    }
    return check_not_paused(call);
}

static struct e2b_call model_for(struct routes *routes, struct httpd_request *request)
{
    struct e2b_call call = { routes->e2b, .request = request, .words = json_array() };
    endpoint_parse(httpd_header(request, "Host") ?: "", &call.reached_at);
    return call;
}

/* While the server drains, a client can still use and end its sandboxes. */
static void begin(struct e2b_call *call, bool is_routed)
{
    if (is_routed && call->e2b->routes->is_draining && !call->metadata) {
        e2b_refuse_with(call->request, call->route->service, 503, "The server is shutting down.");
    } else if (is_routed) {
        e2b_begin(call);
        return;
    }
    json_decref(call->words);
    metadata_unref(call->metadata);
}

static void serve_api(struct routes *routes, struct httpd_request *request)
{
    struct e2b_call call = model_for(routes, request);
    const char *id = httpd_header(request, "E2b-Sandbox-Id");
    if (id)
        begin(&call, route_service(&call, id));
    else if (streq(request->path, "/files"))
        begin(&call, route_signed(&call));
    else if (matches(&call, &upload_route, request->path))
        begin(&call, route_upload(&call));
    else
        begin(&call, route_control(&call));
}

static bool serve_port(struct routes *routes, struct httpd_request *request)
{
    struct port_host host;
    if (!parse_port_host(httpd_header(request, "Host") ?: "", &host))
        return false;
    struct e2b_call call = model_for(routes, request);
    begin(&call, route_port(&call, &host));
    return true;
}

struct e2b *e2b_open(struct routes *routes)
{
    routes->e2b = xmalloc(sizeof *routes->e2b);
    *routes->e2b = (struct e2b){ .routes = routes, .manager = routes->manager };
    routes->serve_e2b = serve_api;
    routes->serve_port = serve_port;
    return routes->e2b;
}

void e2b_free(struct e2b *e2b)
{
    if (!e2b)
        return;
    builds_clear(e2b);
    uploads_clear(e2b);
    free(e2b);
}
