#include "api/core/operation_private.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/stop.h"
#include "sandbox/files/mount_watch.h"
#include "sandbox/usage/disk_quota.h"
#include "sandbox/usage/meter.h"
#include "sandbox/usage/quota.h"

enum {
    NEEDS_SANDBOX = 1 << 0,
    MAKES_DEFAULT = 1 << 1, /* if it names none and there is no default sandbox */
    /* The guest serves requests in order, but a tunnel at once. So a tunnel must wait for the
     * set-up, and for earlier writes. */
    USES_TUNNEL = 1 << 2,
    LEAVES_PAUSED = 1 << 3,
    EXEMPT_FROM_QUOTAS = 1 << 4, /* whoever is over one can still see what runs, and end it */
    VISITS = 1 << 5,             /* see manager_visit */
    CHANGES_STORE = 1 << 6,      /* it may add or delete snapshots or stopped sandboxes */
};

/* A kind without NEEDS_SANDBOX has steps that find their own sandbox, or need none. */
static const unsigned kind_flags[] = {
    [OPERATION_CREATE] = 0,
    [OPERATION_EXEC] = NEEDS_SANDBOX | MAKES_DEFAULT,
    [OPERATION_WAIT] = NEEDS_SANDBOX,
    [OPERATION_FILE] = NEEDS_SANDBOX | MAKES_DEFAULT,
    [OPERATION_EXISTING_FILE] = NEEDS_SANDBOX,
    [OPERATION_COPY] = NEEDS_SANDBOX | MAKES_DEFAULT | USES_TUNNEL,
    [OPERATION_CHANGES] = NEEDS_SANDBOX | MAKES_DEFAULT | USES_TUNNEL,
    [OPERATION_PORT] = NEEDS_SANDBOX | MAKES_DEFAULT,
    [OPERATION_BROWSER] = NEEDS_SANDBOX | MAKES_DEFAULT | USES_TUNNEL,
    [OPERATION_SNAPSHOT] = CHANGES_STORE,
    [OPERATION_PAUSE] = NEEDS_SANDBOX | LEAVES_PAUSED,
    [OPERATION_LIST] = EXEMPT_FROM_QUOTAS,
    [OPERATION_KILL] = EXEMPT_FROM_QUOTAS | CHANGES_STORE,
    [OPERATION_CONTROL] = NEEDS_SANDBOX | USES_TUNNEL | EXEMPT_FROM_QUOTAS | VISITS,
    [OPERATION_MANAGE] = EXEMPT_FROM_QUOTAS,
    [OPERATION_LOCAL] = EXEMPT_FROM_QUOTAS,
};

static bool has_flag(const struct operation *op, unsigned flag)
{
    return kind_flags[op->spec.kind] & flag;
}

static bool has_reader(const struct operation *op)
{
    const struct operation_events *events = op->spec.events;
    return !op->is_cancelled && events->has_reader && events->has_reader(op->spec.ctx);
}

struct operation *operation_new(struct client *client, const struct operation_spec *spec)
{
    static const struct operation_events no_events;
    struct operation *op = xmalloc(sizeof *op);
    *op = (struct operation){ .client = client, .manager = client->manager, .spec = *spec };
    op->spec.events = spec->events ?: &no_events;
    op->spec.call = NULL;
    if (spec->call)
        call_log_open(&op->log, client, spec->call);
    return op;
}

/* The sandbox */

bool operation_has_sandbox(const struct operation *op)
{
    return op->box;
}

bool operation_has_restarted(const struct operation *op)
{
    return op->restarted;
}

void operation_progress(struct operation *op, const char *line, size_t length)
{
    if (op->spec.events->progress)
        op->spec.events->progress(op->spec.ctx, line, length);
}

static void on_launch_progress(struct sandbox_hook *hook, struct sandbox *box)
{
    const char *line = sandbox_progress(box);
    operation_progress(container_of(hook, struct operation, launch_progress), line, strlen(line));
}

static void report_attachment(struct operation *op)
{
    const json_t *dropped = op->restarted ? sandbox_dropped_mounts(op->box) : NULL;
    size_t count = json_array_size(dropped);
    auto_free const char **paths = count > 0 ? xmalloc(count * sizeof *paths) : NULL;
    for (size_t i = 0; i < count; i++)
        paths[i] = json_string_value(json_array_get(dropped, i));
    struct attach_notices notices = { .sandbox_id = op->sandbox_id,
                                      .label = sandbox_label(op->box),
                                      .has_others = client_has_others(op->client, op->box),
                                      .is_new_default = op->made_default,
                                      .restarted = op->restarted,
                                      .dropped_mount_count = count,
                                      .dropped_mounts = paths,
                                      .earlier_default = op->earlier_default };
    op->spec.events->attached(op->spec.ctx, &notices);
}

void operation_attach(struct operation *op, struct sandbox *box)
{
    op->box = box;
    memcpy(op->sandbox_id, sandbox_id(box), ID_SIZE);
    op->restarted = sandbox_notices(box)->restarted;
    sandbox_notices(box)->restarted = false;
    if (has_reader(op)) {
        op->earlier_default = op->client->earlier_default;
        op->client->earlier_default = NULL;
    }
    if (op->log.name)
        meter_count_call(box);
    sandbox_hold(box);
    sandbox_add_hook(box, HOOK_PROGRESS, &op->launch_progress, on_launch_progress);
    if (!has_flag(op, LEAVES_PAUSED))
        sandbox_wake(box);
    if (op->spec.events->attached)
        report_attachment(op);
}

static struct sandbox *resume(struct operation *op, const char *id_or_name, struct error *err)
{
    return has_flag(op, VISITS) ? manager_visit(op->manager, op->client->principal, id_or_name, err)
                                : client_resume(op->client, id_or_name, false, err);
}

int operation_open_sandbox(struct operation *op, bool may_create_default, struct error *err)
{
    op->made_default = !op->spec.sandbox && !*op->client->default_id;
    struct sandbox *box = op->spec.sandbox ? resume(op, op->spec.sandbox, err)
                                           : client_default(op->client, may_create_default, err);
    if (!box)
        return -1;
    operation_attach(op, box);
    return 0;
}

const struct error *operation_violation(struct operation *op, const char *what, struct error *err)
{
    sandbox_kill_for_violation(op->box, what, err);
    return err;
}

/* Steps. Each callback first clears `cancel`, since the work that it names is about to be freed. */

void operation_on_cancel(struct operation *op, void (*cancel)(void *work), void *work)
{
    op->cancel = cancel;
    op->work = work;
}

static void cancel_request(void *request)
{
    request_cancel(request);
}

static void on_request_note(void *ctx, const char *text, size_t length)
{
    const struct request_spec *spec = &((struct operation *)ctx)->step.request;
    spec->note(spec->ctx, text, length);
}

static void on_request_data(void *ctx, const char *bytes, size_t length)
{
    const struct request_spec *spec = &((struct operation *)ctx)->step.request;
    spec->data(spec->ctx, bytes, length);
}

static void on_reply(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct operation *op = ctx;
    op->request = NULL;
    operation_on_cancel(op, NULL, NULL);
    op->step.request.done(op->step.request.ctx, reply, body, err);
}

void operation_request(struct operation *op, const struct request_spec *spec)
{
    struct request_spec wrapped = op->step.request = *spec;
    wrapped.note = spec->note ? on_request_note : NULL;
    wrapped.data = spec->data ? on_request_data : NULL;
    wrapped.done = on_reply;
    wrapped.ctx = op;
    op->request = sandbox_request(op->box, &wrapped);
    operation_on_cancel(op, cancel_request, op->request);
}

void operation_consumed(struct operation *op, size_t length)
{
    if (op->request)
        request_consumed(op->request, length);
}

static void cancel_transfer(void *transfer)
{
    transfer_cancel(transfer);
}

static void on_transfer_data(void *ctx, const char *bytes, size_t length)
{
    const struct transfer_spec *spec = &((struct operation *)ctx)->step.transfer;
    spec->data(spec->ctx, bytes, length);
}

static void on_transfer_progress(void *op, const char *line, size_t length)
{
    operation_progress(op, line, length);
}

static void on_transferred(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct operation *op = ctx;
    operation_on_cancel(op, NULL, NULL);
    op->step.transfer.done(op->step.transfer.ctx, written, clone, err);
}

void operation_transfer(struct operation *op, const struct transfer_spec *spec)
{
    struct transfer_spec wrapped = op->step.transfer = *spec;
    wrapped.data = spec->data ? on_transfer_data : NULL;
    wrapped.progress = on_transfer_progress;
    wrapped.done = on_transferred;
    wrapped.ctx = op;
    operation_on_cancel(op, cancel_transfer, transfer_start(op->box, &wrapped));
}

static void cancel_lock(void *work)
{
    struct operation *op = work;
    sandbox_cancel_lock(op->box, op);
}

static void on_locked(void *ctx, const struct error *err)
{
    struct operation *op = ctx;
    operation_on_cancel(op, NULL, NULL);
    op->step.wait.done(op->step.wait.ctx, err);
}

void operation_lock(struct operation *op, api_done_cb *locked, void *ctx)
{
    op->step.wait.done = locked;
    op->step.wait.ctx = ctx;
    operation_on_cancel(op, cancel_lock, op);
    sandbox_lock(op->box, on_locked, op);
}

/* Undelivered answers */

/* If the guest has replied already, it puts that reply's output into the next one too. */
static void hand_back_reply(struct operation *op)
{
    if (op->reply_serial)
        sandbox_send_event(op->box, json_pack("{s:s, s:I}", "event", "undelivered", "serial",
                                              (json_int_t)op->reply_serial));
    op->reply_serial = 0;
}

/* Leaves what this operation's answer would have delivered for the next operation. */
static void hand_back(struct operation *op)
{
    if (op->client->earlier_default)
        free(op->earlier_default);
    else
        op->client->earlier_default = op->earlier_default;
    op->earlier_default = NULL;
    if (op->restarted)
        sandbox_notices(op->box)->restarted = true;
    op->restarted = false;
    if (op->restore.snapshot)
        notices_keep_restore(op->box, op->restore.snapshot, op->restore.outcome, op->restore.state);
    free(op->restore.snapshot);
    op->restore.snapshot = NULL;
    hand_back_reply(op);
}

/* Starting */

/* Until the sandbox is attached, the entry has it as the client named it. */
static void log_sandbox(struct operation *op)
{
    const char *named = op->spec.sandbox;
    if (op->box)
        call_log_set(&op->log, "name", sandbox_metadata(op->box)->name);
    else if (named && store_name_is_valid(named))
        call_log_set(&op->log, id_is_valid(named, SANDBOX_ID_PREFIX) ? "sandbox_id" : "name",
                     named);
    call_log_set(&op->log, "sandbox_id", op->sandbox_id);
}

void operation_log(struct operation *op, const struct call_description *call)
{
    meter_count_call(op->box);
    call_log_open(&op->log, op->client, call);
    log_sandbox(op);
    call_log_begin(&op->log);
}

struct start {
    struct operation *op;
    api_done_cb *ready;
    void *ctx;
};

static void finish_start(struct start *start, const struct error *err)
{
    struct start copy = *start;
    free(start);
    if (!err && copy.op->is_cancelled)
        err = &error_cancelled;
    copy.ready(copy.ctx, err);
}

static void on_barrier(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct start *start = ctx;
    struct sandbox *box = start->op->box;
    finish_start(start, err);
    sandbox_allow_freeze(box); /* only now, so that no snapshot comes before the next step */
}

/* Moves an operation that has not begun from its stopped sandbox to a new start of that sandbox. */
static int restart_sandbox(struct operation *op, struct error *err)
{
    struct sandbox *stopped = op->box;
    struct sandbox *box = resume(op, sandbox_id(stopped), err);
    if (!box)
        return -1;
    sandbox_remove_hook(&op->launch_progress);
    hand_back(op);
    operation_attach(op, box);
    sandbox_release(stopped);
    return 0;
}

static void on_sandbox_ready(void *ctx, const struct error *err)
{
    struct start *start = ctx;
    struct operation *op = start->op;
    if (err && !op->is_cancelled && mount_watch_has_stopped(op->box)) {
        struct error failure;
        if (restart_sandbox(op, &failure) < 0)
            finish_start(start, &failure);
        else
            sandbox_when_ready(op->box, on_sandbox_ready, start);
        return;
    }
    if (err || op->is_cancelled) {
        finish_start(start, err);
        return;
    }
    if (!has_flag(op, LEAVES_PAUSED)) /* a pause may have been waiting too, and gone first */
        sandbox_wake(op->box);
    if (!has_flag(op, USES_TUNNEL) ||
        !(sandbox_has_request(op->box, "write") || sandbox_has_request(op->box, "edit"))) {
        finish_start(start, NULL);
        return;
    }
    sandbox_inhibit_freeze(op->box);
    operation_request(op, &(struct request_spec){ .op = "barrier",
                                                  .timeout_ms = REQUEST_TIMEOUT_MS,
                                                  .done = on_barrier,
                                                  .ctx = start });
}

static int admit(struct operation *op, struct error *err)
{
    if (!has_flag(op, EXEMPT_FROM_QUOTAS) &&
        quota_admit_call(op->manager, op->client->principal, &op->retry_after_ms, err) < 0) {
        op->has_retry_after = err->code == ERR_LIMIT;
        return -1;
    }
    if (!has_flag(op, NEEDS_SANDBOX))
        return 0;
    return operation_open_sandbox(op, has_flag(op, MAKES_DEFAULT), err);
}

static void start_now(struct operation *op, api_done_cb *ready, void *ctx)
{
    struct error err;
    if (admit(op, &err) < 0) {
        ready(ctx, &err);
        return;
    }
    log_sandbox(op);
    call_log_begin(&op->log);

    /* A plain request need not wait for the launch: it is queued behind the set-up. */
    if (!op->box || !(mount_watch_before_call(op->box) || sandbox_has_queue(op->box) ||
                      has_flag(op, USES_TUNNEL))) {
        ready(ctx, NULL);
        return;
    }
    struct start *start = xmalloc(sizeof *start);
    *start = (struct start){ op, ready, ctx };
    sandbox_when_ready(op->box, on_sandbox_ready, start);
}

static void on_disk_measured(void *ctx)
{
    struct operation *op = ctx;
    if (op->is_cancelled)
        op->step.wait.done(op->step.wait.ctx, &error_cancelled);
    else
        start_now(op, op->step.wait.done, op->step.wait.ctx);
}

void operation_start(struct operation *op, api_done_cb *ready, void *ctx)
{
    op->step.wait.done = ready;
    op->step.wait.ctx = ctx;
    if (has_flag(op, EXEMPT_FROM_QUOTAS) ||
        !disk_quota_refresh(op->manager, op->client->principal, on_disk_measured, op))
        start_now(op, ready, ctx);
}

/* Ending */

/* The next operation may come before this one's step has called back, so it hands back at once. */
void operation_cancel(struct operation *op)
{
    op->is_cancelled = true;
    question_withdraw(op);
    if (op->cancel)
        op->cancel(op->work);
    hand_back(op);
}

static bool never_existed(struct sandbox *box)
{
    return sandbox_is_new(box) &&
           (sandbox_metadata(box)->is_temporary ||
            (!sandbox_was_set_up(box) && sandbox_stop_reason(box) == STOP_RESUMABLE));
}

static void add_sandbox_notices(struct operation *op, bool has_failed, struct taken_notices *taken)
{
    struct sandbox *box = op->box;
    if (has_failed)
        hand_back_reply(op);
    else if (sandbox_notices(box)->is_over_quota)
        taken->notices.over_quota = sandbox_stop_error(box)->message;

    if (has_reader(op))
        notices_take(box, has_failed, op->ran_python, taken);
    else
        hand_back(op);

    taken->notices.has_guarded_mounts = mount_watch_is_active(box);
    taken->notices.never_existed = never_existed(box);
    if (taken->notices.never_existed)
        *op->sandbox_id = '\0';
}

static void deliver_notices(void *ctx)
{
    struct operation *op = ctx;
    struct taken_notices taken = { .notices = { .has_retry_after = op->has_retry_after,
                                                .retry_after_ms = op->retry_after_ms } };
    if (op->box)
        add_sandbox_notices(op, op->step.conclusion.has_failed, &taken);
    op->step.conclusion.done(op->step.conclusion.ctx, &taken.notices);
    notices_clear(&taken);
}

static void search_mounts(struct operation *op)
{
    if (op->box && mount_watch_is_active(op->box))
        mount_watch_after_call(op->box, deliver_notices, op);
    else
        deliver_notices(op);
}

void operation_conclude(struct operation *op, bool has_failed, operation_concluded_cb *done,
                        void *ctx)
{
    op->step.conclusion.done = done;
    op->step.conclusion.ctx = ctx;
    op->step.conclusion.has_failed = has_failed;
    if (!question_await(op, search_mounts))
        search_mounts(op);
}

void operation_finish(struct operation *op, const struct error *err, uint64_t masked)
{
    const char *outcome = op->outcome ?: "ok";
    if (op->is_cancelled)
        outcome = "cancelled";
    else if (err)
        outcome = error_code_name(err->code);
    log_sandbox(op);
    call_log_end(&op->log, outcome, err, masked);
}

void operation_free(struct operation *op)
{
    sandbox_remove_hook(&op->launch_progress);
    if (has_flag(op, CHANGES_STORE))
        disk_quota_invalidate(op->manager, op->client->principal);
    if (op->box)
        sandbox_release(op->box);
    free(op->earlier_default);
    free(op->restore.snapshot);
    free(op);
}

/* Masks */

/* They are saved at once, since the client remembers a mask even if this server is killed. */
void operation_record_masks(struct operation *op, json_t *kinds)
{
    if (!op->box || op->is_cancelled)
        return;
    struct sandbox_metadata *metadata = sandbox_metadata(op->box);
    metadata->masks_shown = metadata->masks_shown ?: json_object();
    size_t known = json_object_size(metadata->masks_shown);
    const char *kind;
    json_t *unused;
    json_object_foreach (kinds, kind, unused)
        json_set_flag(metadata->masks_shown, kind, true);
    if (json_object_size(metadata->masks_shown) > known)
        sandbox_save_metadata(op->box);
}

bool operation_has_shown_mask(const struct operation *op, const char *kind)
{
    return json_object_get(sandbox_metadata(op->box)->masks_shown, kind);
}

bool operation_has_shown_masks(const struct operation *op)
{
    return json_object_size(sandbox_metadata(op->box)->masks_shown) > 0;
}
