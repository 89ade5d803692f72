#include "api/lifecycle.h"

#include "api/core/operation_private.h"
#include "api/core/user.h"
#include "base/clock.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/stop.h"
#include "sandbox/project.h"
#include "sandbox/usage/measure.h"
#include "store/removed.h"

#define LIST_TIMEOUT_MS 20000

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
    struct operation *op;
    bool delete_files;
    struct sandbox_hook stopped;
    struct kill_result result;
    api_kill_cb *done;
    void *ctx;

    /* Listing the unapplied changes of a project */
    char *project;
    struct sandbox *box;
    uv_timer_t timeout;
    json_t *unapplied;
    struct error unlisted;
};

static void finish_kill(struct killing *killing, const struct error *err)
{
    struct changes_report unapplied;
    reply_decode_changes(killing->unapplied, &unapplied);
    struct killed_sandbox result = { killing->result.id,
                                     killing->result.retention_ms,
                                     killing->project,
                                     killing->unapplied ? &unapplied : NULL,
                                     killing->unlisted.code ? &killing->unlisted : NULL,
                                     killing->unapplied };
    killing->done(killing->ctx, err ? NULL : &result, err);
    json_decref(killing->unapplied);
    free(killing->project);
    free(killing);
}

static void on_stopped(struct sandbox_hook *hook, struct sandbox *box)
{
    finish_kill(container_of(hook, struct killing, stopped), NULL);
}

static void kill_now(struct killing *killing, const char *id_or_name)
{
    struct operation *op = killing->op;
    struct error err;
    if (client_kill(op->client, id_or_name, killing->delete_files, &killing->result, &err) < 0) {
        finish_kill(killing, &err);
        return;
    }
    memcpy(op->sandbox_id, killing->result.id, ID_SIZE);
    if (killing->result.stopping)
        sandbox_add_hook(killing->result.stopping, HOOK_STOPPED, &killing->stopped, on_stopped);
    else
        finish_kill(killing, NULL);
}

static void on_timeout_closed(uv_handle_t *handle)
{
    struct killing *killing = container_of((uv_timer_t *)handle, struct killing, timeout);
    struct sandbox *box = killing->box;
    kill_now(killing, sandbox_id(box));
    sandbox_release(box);
}

static void on_listed(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct killing *killing = ctx;
    if (err)
        killing->unlisted = *err;
    else
        killing->unapplied = json_incref(written);
    uv_close((uv_handle_t *)&killing->timeout, on_timeout_closed);
}

static void on_ready_to_list(void *ctx, const struct error *err)
{
    struct killing *killing = ctx;
    if (err || !sandbox_metadata(killing->box)->project.host_path) {
        on_listed(killing, NULL, NULL, err);
        return;
    }
    struct transfer_spec spec = project_transfer(killing->box, "diff");
    json_set_flag(spec.job, "is_last", true);
    spec.outward = false;
    spec.done = on_listed;
    spec.ctx = killing;
    transfer_start(killing->box, &spec);
}

/* Nothing in the sandbox may keep it from being killed. */
static void on_list_timeout(uv_timer_t *timer)
{
    static const struct error why = { ERR_UNAVAILABLE, "The sandbox took too long to answer." };
    sandbox_abort(container_of(timer, struct killing, timeout)->box, &why);
}

/* Returns false if there is nothing to wait for. */
static bool start_listing(struct killing *killing)
{
    struct operation *op = killing->op;
    char id[ID_SIZE];
    auto_metadata struct sandbox_metadata *metadata = client_peek(op->client, op->spec.sandbox, id);
    if (!metadata || !metadata->project.host_path || metadata->is_temporary)
        return false;
    killing->project = xstrdup(metadata->project.host_path);
    killing->box = manager_visit(op->manager, op->client->principal, id, &killing->unlisted);
    if (!killing->box)
        return false;
    killing->unlisted.code = 0;
    sandbox_hold(killing->box);
    uv_timer_init(op->manager->loop, &killing->timeout);
    uv_timer_start(&killing->timeout, on_list_timeout, LIST_TIMEOUT_MS, 0);
    sandbox_when_ready(killing->box, on_ready_to_list, killing);
    return true;
}

void api_kill(struct operation *op, bool delete_files, api_kill_cb *done, void *ctx)
{
    struct killing *killing = xmalloc(sizeof *killing);
    *killing = (struct killing){ op, delete_files, .done = done, .ctx = ctx };
    if (!delete_files || !start_listing(killing))
        kill_now(killing, op->spec.sandbox);
}

/* The user's commands */

struct stopping {
    struct sandbox_hook stopped;
    api_done_cb *done;
    void *ctx;
};

static void on_stopped_for_user(struct sandbox_hook *hook, struct sandbox *box)
{
    auto_free struct stopping *stopping = container_of(hook, struct stopping, stopped);
    stopping->done(stopping->ctx, NULL);
}

void api_stop_for_user(struct operation *op, api_done_cb *done, void *ctx)
{
    struct sandbox *box = manager_find(op->manager, op->client->principal, op->spec.sandbox);
    if (!box) {
        done(ctx, NULL);
        return;
    }
    struct stopping *stopping = xmalloc(sizeof *stopping);
    *stopping = (struct stopping){ .done = done, .ctx = ctx };
    sandbox_add_hook(box, HOOK_STOPPED, &stopping->stopped, on_stopped_for_user);
    if (!sandbox_is_live(box))
        return;
    user_note_action(box, "The user stopped this sandbox, which ended its processes.");
    sandbox_stop_for_user(box);
}

void api_stop(struct operation *op, api_done_cb *done, void *ctx)
{
    if (sandbox_state(op->box) == SANDBOX_STOPPED) {
        done(ctx, NULL);
        return;
    }
    struct stopping *stopping = xmalloc(sizeof *stopping);
    *stopping = (struct stopping){ .done = done, .ctx = ctx };
    sandbox_add_hook(op->box, HOOK_STOPPED, &stopping->stopped, on_stopped_for_user);
    static const struct error why = { ERR_UNAVAILABLE,
                                      "The sandbox was stopped. Its files are kept." };
    sandbox_stop_with_error(op->box, &why);
}

void api_delete_for_user(struct operation *op, api_kill_cb *done, void *ctx)
{
    char id[ID_SIZE];
    auto_metadata struct sandbox_metadata *metadata = client_peek(op->client, op->spec.sandbox, id);
    if (metadata && metadata_is_owned_by(metadata, op->client->principal)) {
        removed_add(&op->manager->store, op->client->principal, id, metadata->name);
        metadata_add_user_action(metadata, "The user deleted this sandbox, with its files.");
    }
    api_kill(op, true, done, ctx);
}

/* For a front end that keeps its own settings with a sandbox */

struct sandbox_metadata *api_peek(struct manager *manager, const char *id)
{
    if (!id_is_valid(id, SANDBOX_ID_PREFIX))
        return NULL;
    struct sandbox *box = sandbox_find(manager, id);
    if (box)
        return sandbox_stop_reason(box) < STOP_KILL ? metadata_ref(sandbox_metadata(box)) : NULL;
    uint64_t used_ms;
    auto_metadata struct sandbox_metadata *stored =
        store_peek(&manager->store, id, &used_ms, &(struct error){ 0 });
    return stored && stored->ended != ENDED_BY_KILL ? metadata_ref(stored) : NULL;
}

struct sandbox_metadata *api_metadata(const struct operation *op)
{
    return sandbox_metadata(op->box);
}

void api_save_metadata(struct operation *op)
{
    sandbox_save_metadata(op->box);
}

/* If no server is running the sandbox at its deadline, its retention time deletes it. */
void api_set_deadline(struct operation *op, uint64_t deadline_ms)
{
    struct sandbox_metadata *metadata = sandbox_metadata(op->box);
    metadata->deadline_ms = deadline_ms;
    metadata->has_retention = deadline_ms && !metadata->pauses_at_deadline;
    metadata->retention_ms = deadline_ms - MIN(clock_ms(CLOCK_REALTIME), deadline_ms);
    retention_assign(&op->manager->options.retention, metadata);
    sandbox_save_metadata(op->box);
    sandbox_note_activity(op->box);
}

void api_measure(struct operation *op, void (*done)(void *ctx), void *ctx)
{
    if (!measure_refresh(op->box, done, ctx))
        done(ctx);
}

const struct guest_measurement *api_measurement(const struct operation *op)
{
    return measure_latest(op->box);
}
