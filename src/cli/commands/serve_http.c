/* Runs a server on HTTP: loads its tokens, reloads them on SIGHUP, and drains it on SIGTERM. */
#include "cli/commands/commands.h"
#include "cli/commands/serve.h"
#include "http/routes.h"
#include "sandbox/pool.h"
#include "sandbox/usage/metrics.h"

struct server {
    struct routes routes;
    char *token_file; /* NULL with --no-auth */
    uv_timer_t deadline;

    uv_work_t reading;
    struct tokens read;
    struct error read_error;
    bool is_reading, must_read_again;
};

/* Tokens */

static void read_tokens(uv_work_t *work)
{
    struct server *server = container_of(work, struct server, reading);
    if (tokens_read(&server->read, server->token_file, &server->read_error) == 0)
        server->read_error.code = 0;
}

static void adopt_tokens(struct server *server)
{
    tokens_clear(&server->routes.tokens);
    server->routes.tokens = server->read;
    server->routes.manager->principal_count = server->read.principal_count;
    server->read = (struct tokens){ 0 };
}

static void reload(struct server *server);

static void on_tokens_read(uv_work_t *work, int status)
{
    struct server *server = container_of(work, struct server, reading);
    if (server->read_error.code) {
        log_line("The earlier tokens still hold. %s", server->read_error.message);
        tokens_clear(&server->read);
    } else {
        adopt_tokens(server);
        log_line("Reloaded the tokens; principals: %zu.", server->routes.tokens.principal_count);
    }
    server->is_reading = false;
    if (server->must_read_again)
        reload(server);
}

static void reload(struct server *server)
{
    server->must_read_again = server->is_reading;
    if (server->is_reading || !server->token_file)
        return;
    server->is_reading = true;
    uv_queue_work(server->deadline.loop, &server->reading, read_tokens, on_tokens_read);
}

static int load_tokens(struct server *server, struct error *err)
{
    const struct http_options *options = server->routes.options;
    if (options->no_auth)
        return 0;
    server->token_file = options->token_file ? xstrdup(options->token_file)
                                             : xasprintf("%s/" TOKENS_IN_STATE_DIRECTORY,
                                                         server->routes.manager->store.path);
    if ((!options->token_file && tokens_make_file(server->token_file, LOCAL_PRINCIPAL, err) < 0) ||
        tokens_read(&server->read, server->token_file, err) < 0)
        return -1;
    adopt_tokens(server);
    if (server->routes.tokens.principal_count == 0)
        return fail(err, ERR_INVALID_ARGUMENT, "%s has no token. Add a line of PRINCIPAL TOKEN.",
                    server->token_file);
    return 0;
}

/* Ending */

static void on_shutdown_timeout(uv_timer_t *timer)
{
    struct server *server = container_of(timer, struct server, deadline);
    gc_cancel(&server->routes.manager->gc);
    routes_close(&server->routes);
}

/* Calls that are still under way end with their sandboxes, and are answered. */
static void shut_down(struct routes *routes)
{
    struct server *server = container_of(routes, struct server, routes);
    routes->is_draining = true;
    if (!routes->manager->closing)
        uv_timer_start(&server->deadline, on_shutdown_timeout, SHUTDOWN_MS, 0);
    manager_close(routes->manager);
    if (routes->load.requests == 0)
        routes_close(routes);
}

static void on_drain_timeout(uv_timer_t *timer)
{
    shut_down(&container_of(timer, struct server, deadline)->routes);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->data;
    struct routes *routes = &server->routes;
    if (number == SIGHUP) {
        reload(server);
    } else if (number == SIGTERM && !routes->is_draining && routes->load.requests > 0) {
        routes->is_draining = true;
        uv_timer_start(&server->deadline, on_drain_timeout, routes->options->drain_ms, 0);
        log_line("Draining; requests under way: %zu.", routes->load.requests);
    } else {
        shut_down(routes);
    }
}

static void announce(const struct server *server)
{
    const struct http_options *options = server->routes.options;
    auto_free char *url = routes_url(options, server->routes.port);
    if (server->token_file)
        log_line("Serving MCP at %s for the tokens in %s", url, server->token_file);
    else
        log_line("Serving MCP at %s for every user of this machine, with no token", url);
    if (options->key && !host_is_loopback(server->routes.manager->options.expose_bind))
        log_line("Exposed ports have tokens but no TLS. --expose-bind says where they listen.");
}

int serve_http(const struct settings *settings, struct manager *manager,
               const struct mcp_server *mcp)
{
    struct server server = { .routes = { &settings->http, manager, mcp, .drained = shut_down } };
    struct quit_signals signals;
    struct error err;
    manager->metrics = metrics_new();
    quit_signals_start(&signals, manager->loop, on_signal, &server);
    uv_timer_init(manager->loop, &server.deadline);
    uv_unref((uv_handle_t *)&server.deadline);
    bool is_open = load_tokens(&server, &err) == 0 && routes_open(&server.routes, &err) == 0;
    if (is_open) {
        pool_open(manager);
        gc_start_rounds(&manager->gc);
        announce(&server);
    } else {
        log_line("%s", err.message);
        manager_close(manager);
    }

    uv_run(manager->loop, UV_RUN_DEFAULT);

    uv_close((uv_handle_t *)&server.deadline, NULL);
    quit_signals_close(&signals);
    routes_free(&server.routes);
    tokens_clear(&server.read);
    free(server.token_file);
    metrics_free(manager->metrics);
    return !is_open;
}
