#include "api/lifecycle.h"

#include "api/operation_private.h"
#include "sandbox/core/pause.h"

struct pausing {
    struct operation *op;
    api_pause_cb *done;
    void *ctx;
};

static void on_frozen(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct pausing *pausing = ctx;
    struct sandbox *box = pausing->op->box;
    if (err) {
        sandbox_wake(box);
        pausing->done(pausing->ctx, NULL, err);
        return;
    }
    struct pause_result result = { sandbox_label(box), sandbox_state(box) == SANDBOX_PAUSED };
    pausing->done(pausing->ctx, &result, NULL);
}

static void on_locked(void *ctx, const struct error *err)
{
    struct pausing *pausing = ctx;
    if (err) {
        pausing->done(pausing->ctx, NULL, err);
        free(pausing);
        return;
    }
    struct sandbox *box = pausing->op->box;
    sandbox_pause(box, on_frozen, pausing);
    sandbox_unlock(box);
}

void api_pause(struct operation *op, api_pause_cb *done, void *ctx)
{
    struct pausing *pausing = xmalloc(sizeof *pausing);
    *pausing = (struct pausing){ op, done, ctx };
    operation_lock(op, on_locked, pausing);
}

struct killing {
    struct sandbox_hook stopped;
    struct kill_result result;
    api_kill_cb *done;
    void *ctx;
};

static void finish_kill(struct killing *killing)
{
    struct killed_sandbox result = { killing->result.id, killing->result.retention_ms };
    killing->done(killing->ctx, &result, NULL);
    free(killing);
}

static void on_stopped(struct sandbox_hook *hook, struct sandbox *box)
{
    finish_kill(container_of(hook, struct killing, stopped));
}

void api_kill(struct operation *op, bool delete_files, api_kill_cb *done, void *ctx)
{
    struct kill_result result = { 0 };
    struct error err;
    if (client_kill(op->client, op->spec.sandbox, delete_files, &result, &err) < 0) {
        done(ctx, NULL, &err);
        return;
    }
    memcpy(op->sandbox_id, result.id, ID_SIZE);
    struct killing *killing = xmalloc(sizeof *killing);
    *killing = (struct killing){ .result = result, .done = done, .ctx = ctx };
    if (result.stopping)
        sandbox_add_hook(result.stopping, HOOK_STOPPED, &killing->stopped, on_stopped);
    else
        finish_kill(killing);
}
