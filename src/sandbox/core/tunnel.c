#include "sandbox/core/tunnel.h"

#include <sys/socket.h>

#include "os/fd.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/sandbox_private.h"
#include "wire/splice.h"

struct tunnel {
    struct splice splice;
    struct sandbox_hook stopping;
    struct sandbox *box;

    union {
        uv_handle_t handle;
        uv_poll_t poll;
        uv_idle_t none; /* it could not be polled: something to close all the same */
    };
    int polling_for;
    bool is_internal, wakes;
    struct error why;
    void (*closed)(void *ctx, const struct error *why);
    void *ctx;
};

static void on_handle_closed(uv_handle_t *handle)
{
    auto_free struct tunnel *tunnel = container_of(handle, struct tunnel, handle);
    if (tunnel->closed)
        tunnel->closed(tunnel->ctx, tunnel->why.code ? &tunnel->why : NULL);
}

static void finish(struct tunnel *tunnel, const struct error *why)
{
    if (uv_is_closing(&tunnel->handle))
        return;
    if (why)
        tunnel->why = *why;
    splice_abort(&tunnel->splice, &(struct error){ ERR_UNAVAILABLE, "The connection was closed." });
    sandbox_remove_hook(&tunnel->stopping);
    uv_close(&tunnel->handle, on_handle_closed);
    closep(&tunnel->splice.fd);
}

void tunnel_close(struct tunnel *tunnel)
{
    if (uv_is_closing(&tunnel->handle))
        return;
    finish(tunnel, NULL);
    sandbox_flush(tunnel->box);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct tunnel *tunnel = container_of(poll, struct tunnel, poll);
    if (status < 0) /* libuv has stopped polling */
        tunnel->polling_for = 0;
    if (tunnel->box->state == SANDBOX_PAUSED && tunnel->wakes && events & UV_READABLE &&
        recv(tunnel->splice.fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
        sandbox_wake(tunnel->box);
    splice_pump(&tunnel->splice);
    sandbox_flush(tunnel->box);
}

static void on_changed(struct splice *splice, bool moved)
{
    struct tunnel *tunnel = container_of(splice, struct tunnel, splice);
    int wanted = (splice_wants_read(splice) ? UV_READABLE : 0) |
                 (splice_wants_write(splice) ? UV_WRITABLE : 0);
    if (wanted != tunnel->polling_for)
        uv_poll_start(&tunnel->poll, wanted, on_ready);
    tunnel->polling_for = wanted;
    if (moved && !tunnel->is_internal)
        sandbox_note_activity(tunnel->box);
}

static void on_spliced(struct splice *splice, const struct error *why)
{
    finish(container_of(splice, struct tunnel, splice), why);
}

static size_t send_zero_copy(struct splice *splice)
{
    struct guest_client *guest = container_of(splice, struct tunnel, splice)->box->guest;
    return guest_client_send_zero_copy(guest, splice->channel, splice->fd, SIZE_MAX);
}

static void on_sandbox_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    finish(container_of(hook, struct tunnel, stopping), sandbox_stop_error(box));
}

struct tunnel *tunnel_open(struct sandbox *box, const struct tunnel_spec *spec)
{
    static const struct splice_events events = { on_changed, on_spliced, send_zero_copy };
    struct tunnel *tunnel = xmalloc(sizeof *tunnel);
    *tunnel = (struct tunnel){ .box = box,
                               .closed = spec->closed,
                               .ctx = spec->ctx,
                               .splice.fd = spec->fd,
                               .is_internal = spec->is_internal,
                               .wakes = !spec->is_internal && !spec->leaves_paused };
    sandbox_add_hook(box, HOOK_STOPPING, &tunnel->stopping, on_sandbox_stopping);
    if (tunnel->wakes)
        sandbox_wake(box);

    struct error err = { ERR_LIMIT, "The server has too many descriptors open. Try again later." };
    bool pollable = uv_poll_init(box->manager->loop, &tunnel->poll, spec->fd) == 0;
    struct channel *channel = NULL;
    if (pollable)
        channel = spec->is_final_sync
                      ? guest_client_open_channel(box->guest, spec->op, spec->args, &err)
                      : sandbox_open_channel(box, spec->op, spec->args, &err);
    json_decref(spec->args);
    if (!pollable)
        uv_idle_init(box->manager->loop, &tunnel->none);
    if (!channel) {
        finish(tunnel, &err);
        return tunnel;
    }

    splice_start(&tunnel->splice, channel, &events);
    tunnel->splice.fd = spec->fd;
    tunnel->splice.is_paced = !spec->is_internal;
    if (spec->after_first_line)
        tunnel->splice.after_first_line = buffer_take(spec->after_first_line);
    if (spec->already_read)
        channel_write(channel, spec->already_read);
    on_ready(&tunnel->poll, 0, 0);
    return tunnel;
}
