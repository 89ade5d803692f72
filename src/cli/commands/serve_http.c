/* Runs a server on HTTP: loads its tokens, reloads them and some settings on SIGHUP, and drains it
 * on SIGTERM. */
#include "cli/commands/commands.h"
#include "cli/commands/serve.h"
#include "cli/options/parse.h"
#include "e2b/router.h"
#include "http/routes.h"
#include "sandbox/pool.h"
#include "sandbox/usage/metrics.h"

#define DRAIN_CHECK_MS 50

struct server {
    struct routes routes;
    struct e2b *e2b; /* NULL without --e2b-api */
    const struct settings *settings;
    char *token_file; /* NULL with --no-auth */
    uv_timer_t deadline;
    uint64_t drain_until_ms;

    /* What the thread pool reads for a reload */
    uv_work_t reading;
    struct tokens tokens;
    struct reloaded_settings reloaded;
    struct error tokens_error, settings_error;
    bool is_reading, must_read_again;
};

/* Reloading */

static void read_files(uv_work_t *work)
{
    struct server *server = container_of(work, struct server, reading);
    if (server->token_file &&
        tokens_read(&server->tokens, server->token_file, &server->tokens_error) == 0)
        server->tokens_error.code = 0;
    if (server->settings->config &&
        settings_reload(server->settings, &server->reloaded, &server->settings_error) == 0)
        server->settings_error.code = 0;
}

static void adopt_settings(struct server *server)
{
    struct manager *manager = server->routes.manager;
    if (server->settings_error.code) {
        log_line("The earlier quotas and hosts still hold. %s", server->settings_error.message);
    } else if (!manager->closing) {
        manager_reload(manager, &server->reloaded.quotas, &server->reloaded.hosts);
        log_line("Reloaded the quotas and the allowed hosts from %s.", server->settings->config);
    }
    host_rules_clear(&server->reloaded.hosts);
}

static void adopt_tokens(struct server *server)
{
    if (server->tokens_error.code) {
        log_line("The earlier tokens still hold. %s", server->tokens_error.message);
        tokens_clear(&server->tokens);
        return;
    }
    routes_replace_tokens(&server->routes, &server->tokens);
    log_line("Reloaded the tokens; principals: %zu.", server->routes.tokens.principal_count);
}

static void reload(struct server *server);

static void on_files_read(uv_work_t *work, int status)
{
    struct server *server = container_of(work, struct server, reading);
    if (server->settings->config)
        adopt_settings(server);
    if (server->token_file)
        adopt_tokens(server);
    server->is_reading = false;
    if (server->must_read_again)
        reload(server);
}

static void reload(struct server *server)
{
    server->must_read_again = server->is_reading;
    if (server->is_reading)
        return;
    server->is_reading = true;
    uv_queue_work(server->deadline.loop, &server->reading, read_files, on_files_read);
}

static int load_tokens(struct server *server, struct error *err)
{
    const struct http_options *options = server->routes.options;
    if (options->no_auth)
        return 0;
    server->token_file = options->token_file ? xstrdup(options->token_file)
                                             : xasprintf("%s/" TOKENS_IN_STATE_DIRECTORY,
                                                         server->routes.manager->store.path);
    if ((!options->token_file && tokens_make_file(server->token_file, LOCAL_PRINCIPAL,
                                                  server->routes.serve_e2b, err) < 0) ||
        tokens_read(&server->tokens, server->token_file, err) < 0)
        return -1;
    routes_replace_tokens(&server->routes, &server->tokens);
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

static bool has_work(const struct routes *routes)
{
    return routes->load.requests > 0 || manager_count_jobs(routes->manager) > 0;
}

static void check_drained(uv_timer_t *timer)
{
    struct server *server = container_of(timer, struct server, deadline);
    if (has_work(&server->routes) && uv_now(timer->loop) < server->drain_until_ms)
        uv_timer_start(timer, check_drained, DRAIN_CHECK_MS, 0);
    else
        shut_down(&server->routes);
}

static void on_requests_ended(struct routes *routes)
{
    if (routes->manager->closing || !has_work(routes))
        shut_down(routes);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->data;
    struct routes *routes = &server->routes;
    if (number == SIGHUP) {
        reload(server);
    } else if (number == SIGTERM && !routes->is_draining && has_work(routes)) {
        routes->is_draining = true;
        server->drain_until_ms = uv_now(handle->loop) + routes->options->drain_ms;
        uv_timer_start(&server->deadline, check_drained, 0, 0);
        log_line("Draining; requests under way: %zu, jobs: %zu. They get --drain seconds, or until "
                 "another SIGTERM.",
                 routes->load.requests, manager_count_jobs(routes->manager));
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
    if (server->e2b)
        log_line(
            "Serving E2B's API there too. `sandpit config e2b` prints the variables for its SDKs.");
    if (options->key && !host_is_loopback(server->routes.manager->options.expose_bind))
        log_line("Exposed ports have tokens but no TLS. --expose-bind says where they listen.");
}

int serve_http(const struct settings *settings, struct manager *manager,
               const struct mcp_server *mcp)
{
    struct server server = { .routes = { &settings->http, manager, mcp,
                                         .drained = on_requests_ended },
                             .settings = settings };
    struct quit_signals signals;
    struct error err;
    manager->metrics = metrics_new();
    server.e2b = manager->options.serves_e2b ? e2b_open(&server.routes) : NULL;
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
    e2b_free(server.e2b);
    routes_free(&server.routes);
    tokens_clear(&server.tokens);
    free(server.token_file);
    metrics_free(manager->metrics);
    return !is_open;
}
