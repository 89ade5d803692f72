/* `sandpit ui`: serves the web page until a signal comes. */
#include <stdio.h>

#include "cli/commands/commands.h"
#include "os/fd.h"
#include "ui/server.h"
#include "ui/workers.h"

static void on_signal(uv_signal_t *handle, int number)
{
    ui_close(handle->data);
}

int command_ui(const struct settings *settings)
{
    struct ui_options options = { &settings->manager, settings->query.principal };
    if (options.principal && !store_name_is_valid(options.principal)) {
        log_line("That is no principal's name. " STORE_NAME_RULE);
        return EXIT_USAGE;
    }
    auto_fd int workers = workers_open(&options);
    if (workers < 0) {
        log_line("Cannot start a process: %m.");
        return 1;
    }
    static struct ui_server server;
    struct error err;
    uint16_t port = (uint16_t)settings->port;
    if (ui_open(&server, uv_default_loop(), workers, &port, &err) < 0) {
        log_line("%s", err.message);
        return 1;
    }
    struct quit_signals signals;
    quit_signals_start(&signals, server.loop, on_signal, &server);
    printf("http://127.0.0.1:%u/%s/\n", port, server.token);
    fflush(stdout);
    if (isatty(STDOUT_FILENO))
        log_line("Open that in a browser, and keep it to yourself. Ctrl-C stops serving it.");
    uv_run(server.loop, UV_RUN_DEFAULT);
    quit_signals_close(&signals);
    return 0;
}
