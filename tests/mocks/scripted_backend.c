/* A backend for tests, with no isolation: its guest agent is the program named by SCRIPTED_AGENT,
 * on a socket pair, and gets heartbeats. */
#include <signal.h>
#include <sys/socket.h>

#include "backends/native/native.h"
#include "base/memory.h"
#include "os/fd.h"
#include "wire/protocol.h"

struct instance {
    uv_process_t process;
    uv_timer_t later;
    int stream;
    bool exited;
    launch_cb *on_launched;
    destroy_cb *on_destroyed;
    void *ctx;
};

static void on_timer_closed(uv_handle_t *handle)
{
    auto_free struct instance *instance = handle->data;
    closep(&instance->stream);
    instance->on_destroyed(instance->ctx);
}

static void on_process_closed(uv_handle_t *handle)
{
    struct instance *instance = handle->data;
    uv_close((uv_handle_t *)&instance->later, on_timer_closed);
}

static void finish_if_done(struct instance *instance)
{
    if (instance->exited && instance->on_destroyed)
        uv_close((uv_handle_t *)&instance->process, on_process_closed);
}

static void on_exited(uv_process_t *process, int64_t status, int signal_number)
{
    struct instance *instance = process->data;
    instance->exited = true;
    finish_if_done(instance);
}

static void on_later(uv_timer_t *timer)
{
    struct instance *instance = timer->data;
    instance->on_launched(instance->ctx, take_fd(&instance->stream), NULL);
}

static struct instance *scripted_launch(uv_loop_t *loop, const struct launch_spec *spec,
                                        launch_cb *done, void *ctx)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        abort();
    auto_fd int theirs = ends[1];
    struct instance *instance = xmalloc(sizeof *instance);
    *instance = (struct instance){ .stream = ends[0], .on_launched = done, .ctx = ctx };

    char *argv[] = { "python3", getenv("SCRIPTED_AGENT"), NULL };
    uv_stdio_container_t stdio[] = { { UV_INHERIT_FD, { .fd = theirs } },
                                     { UV_IGNORE, { 0 } },
                                     { UV_INHERIT_FD, { .fd = STDERR_FILENO } } };
    uv_process_options_t options = {
        .exit_cb = on_exited, .file = argv[0], .args = argv, .stdio = stdio, .stdio_count = 3
    };
    if (uv_spawn(loop, &instance->process, &options) < 0)
        abort();
    spec->report->lease_ms = LEASE_MS;
    uv_timer_init(loop, &instance->later);
    instance->process.data = instance->later.data = instance;
    uv_timer_start(&instance->later, on_later, 0, 0);
    return instance;
}

static void scripted_destroy(struct instance *instance, destroy_cb *done, void *ctx)
{
    instance->on_destroyed = done;
    instance->ctx = ctx;
    uv_timer_stop(&instance->later);
    if (!instance->exited)
        uv_process_kill(&instance->process, SIGKILL);
    finish_if_done(instance);
}

static int scripted_probe(const struct backend *backend, struct error *err)
{
    return 0;
}

static const struct backend backend_scripted = {
    .name = "scripted",
    .capabilities = { .isolation = "none" },
    .probe = scripted_probe,
    .launch = scripted_launch,
    .destroy = scripted_destroy,
};

const struct backend *const backends[] = { &backend_native, &backend_scripted, NULL };
