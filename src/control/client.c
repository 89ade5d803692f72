#include "control/client.h"

#include <sys/file.h>

#include "archive/unpack.h"
#include "base/clock.h"
#include "control/command.h"
#include "os/fd.h"
#include "store/control_socket.h"
#include "wire/helper_control.h"

/* A sandbox changes hands when its server exits. */
#define RETRY_FOR_MS 10000
#define RETRY_EVERY_US 20000

struct local_call {
    struct manager manager;
    struct control_command *command;
    json_t *reply;
};

static void on_reply(void *ctx, json_t *reply)
{
    struct local_call *call = ctx;
    call->reply = reply;
    manager_close(&call->manager);
}

static json_t *run_here(const struct manager_options *options, json_t *request, int output)
{
    static struct local_call call;
    struct error err;
    if (manager_open(&call.manager, uv_default_loop(), options, &err) < 0)
        return report_of_error(&err);
    control_run(&call.manager, request, output, &call.command, on_reply, &call);
    uv_run(call.manager.loop, UV_RUN_DEFAULT);
    manager_free(&call.manager);
    return call.reply;
}

static json_t *run_in_server(int fd, json_t *request, int output)
{
    static const struct error lost = { ERR_UNAVAILABLE,
                                       "The sandbox's server exited before it answered. Try again; "
                                       "an apply is never left half done." };
    if (helper_control_send(fd, json_incref(request), output) < 0 && errno == EMSGSIZE)
        return report_of_error(
            &(struct error){ ERR_LIMIT, "There are too many paths. Name their directories." });
    return helper_control_receive(fd, NULL) ?: report_of_error(&lost);
}

json_t *control_call(const struct store *store, const struct manager_options *options,
                     const char *id, json_t *request, int output)
{
    static const struct error unreachable = {
        ERR_UNAVAILABLE, "The sandbox is in use by a process that takes no commands, such as a "
                         "server of an older sandpit. Restart that one."
    };
    auto_fd int turn = openat(store->sandboxes, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(turn, LOCK_EX); /* or two commands could both find the sandbox stopped */
    for (uint64_t deadline = monotonic_ms() + RETRY_FOR_MS; monotonic_ms() < deadline;
         usleep(RETRY_EVERY_US)) {
        uint64_t server;
        if (!store_find_server(store, id, &server))
            return run_here(options, request, output);
        auto_fd int fd = control_socket_connect(store, server);
        if (fd >= 0)
            return run_in_server(fd, request, output);
    }
    return report_of_error(&unreachable);
}
