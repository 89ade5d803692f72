/* Runs a server on stdio, until its input ends or it gets a signal. */
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/commands/serve.h"
#include "mcp/elicitation.h"
#include "mcp/stdio_transport.h"
#include "sandbox/pool.h"

/* After the end of input, calls under way get this long, so that a script can pipe requests in. */
#define LAST_CALLS_MS 2500

struct server {
    struct manager *manager;
    struct stdio_transport *stdio;
    uv_timer_t deadline;
    bool hung_up, closing;
};

static void on_shutdown_timeout(uv_timer_t *timer)
{
    struct server *server = timer->data;
    gc_cancel(&server->manager->gc);
    stdio_close(server->stdio);
}

static void shut_down(struct server *server)
{
    if (server->closing)
        return;
    server->closing = true;
    uv_timer_start(&server->deadline, on_shutdown_timeout, SHUTDOWN_MS, 0);
    manager_close(server->manager);
    stdio_stop_reading(server->stdio);
}

static void on_calls_timeout(uv_timer_t *timer)
{
    shut_down(timer->data);
}

static void on_hung_up(void *ctx)
{
    struct server *server = ctx;
    if (!server->hung_up && !server->closing)
        uv_timer_start(&server->deadline, on_calls_timeout, LAST_CALLS_MS, 0);
    server->hung_up = true;
}

static void on_finished(void *server)
{
    shut_down(server);
}

static void on_signal(uv_signal_t *handle, int number)
{
    shut_down(handle->data);
}

static void run(struct server *server, struct mcp_peer *peer)
{
    static const struct stdio_events events = { on_hung_up, on_finished };
    uv_loop_t *loop = server->manager->loop;
    struct quit_signals signals;
    quit_signals_start(&signals, loop, on_signal, server);
    uv_timer_init(loop, &server->deadline);
    uv_unref((uv_handle_t *)&server->deadline);
    server->deadline.data = server;
    server->stdio = stdio_open(loop, peer, &events, server);
    pool_open(server->manager);
    gc_start_rounds(&server->manager->gc);

    uv_run(loop, UV_RUN_DEFAULT);

    stdio_close(server->stdio);
    uv_close((uv_handle_t *)&server->deadline, NULL);
    quit_signals_close(&signals);
    stdio_free(server->stdio);
}

int serve_stdio(const struct settings *settings, struct manager *manager,
                const struct mcp_server *mcp)
{
    if (isatty(STDIN_FILENO))
        log_line("Serving MCP on stdio, which an MCP client should start. See `sandpit --help`.");
    auto_free char *directory = getcwd(NULL, 0) ?: xstrdup("/");
    struct client client = { .manager = manager,
                             .principal = LOCAL_PRINCIPAL,
                             .directory = settings->require_id ? NULL : directory };
    struct mcp_peer peer = { .server = mcp, .client = &client };
    run(&(struct server){ .manager = manager }, &peer);
    elicitation_clear(&peer);
    client_clear(&client);
    return 0;
}
