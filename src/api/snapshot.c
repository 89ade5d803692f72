/* A save or a restore holds the sandbox's lock throughout, and freezes its processes while files
 * are copied, so that the files and Python's variables are those of one moment.
 *
 *   save:     lock, checkpoint Python, freeze, store the changes, thaw, unlock
 *   restore:  lock, freeze, replace the changed files, roll Python back, thaw, unlock
 *
 * Every path after the lock ends in finish(), which thaws and unlocks. */
#include "api/snapshot.h"

#include <stdio.h>

#include "api/core/operation_private.h"
#include "os/fd.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/stop.h"
#include "sandbox/usage/disk_quota.h"
#include "store/project.h"

/* For writing or loading a memory image. The guest gives up sooner. */
#define IMAGE_TIMEOUT_MS 300000

struct snapshot_call;
typedef int begin_fn(struct snapshot_call *call, struct error *err);

struct snapshot_call {
    struct operation *op;
    begin_fn *begin;   /* runs once the lock is held */
    const char *asked; /* the name, or NULL */
    char *name;
    char id[ID_SIZE]; /* of the snapshot, which ties it to the guest's checkpoint */
    struct snapshot_result result;
    api_snapshot_cb *done;
    void *ctx;

    struct snapshot_draft *draft; /* of a save, until the transfer takes it */

    struct snapshot *source; /* of a restore */
    char *saved_by;
    struct project_restore project;
    bool is_unpacked;
    struct error failure; /* of its unpacking */
};

static int check_name(const char *name, struct error *err)
{
    if (store_name_is_valid(name))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT, "'%.80s' cannot be a snapshot's name. " STORE_NAME_RULE,
                name);
}

static void call_back(struct snapshot_call *call, const struct error *err)
{
    call->result.name = call->name && *call->name ? call->name : NULL;
    call->result.saved_by = call->saved_by;
    call->done(call->ctx, &call->result, err);
    free(call->name);
    free(call->saved_by);
    free(call);
}

/* If the sandbox has stopped, its next start may finish the restore or not. The baseline then stays
 * the one that is safe either way. */
static void end_project_restore(struct snapshot_call *call)
{
    struct sandbox *box = call->op->box;
    if (call->project.source && sandbox_is_live(box) && call->is_unpacked)
        project_restore_finish(sandbox_dir(box), &call->project);
    else if (call->project.source && sandbox_is_live(box))
        project_restore_abandon(sandbox_dir(box), &call->project);
    project_restore_clear(&call->project);
}

static const struct error restarting = {
    ERR_UNAVAILABLE, "The sandbox was stopped to restore its system. The next call starts it again."
};

static void finish(struct snapshot_call *call, const struct error *err)
{
    struct sandbox *box = call->op->box;
    end_project_restore(call);
    snapshot_abandon(call->draft);
    snapshot_unref(call->source);
    gc_empty_trash(&call->op->manager->gc);
    sandbox_set_frozen(box, false, NULL, NULL);
    if (call->result.system.is_pending)
        sandbox_stop_with_error(box, &restarting);
    sandbox_unlock(box);
    call->result.mounts = sandbox_spec(box)->mounts;
    call->result.mount_count = sandbox_spec(box)->mount_count;
    call_back(call, err);
}

/* These requests are not cancelled with the operation: the guest would go on with them anyway. */
static void ask_guest(struct snapshot_call *call, const char *op, const char *id, reply_cb *done)
{
    sandbox_request(call->op->box,
                    &(struct request_spec){
                        .op = op,
                        .args = json_pack("{s:s, s:b}", "snapshot", id, "for_fork", !call->name),
                        .timeout_ms = IMAGE_TIMEOUT_MS,
                        .done = done,
                        .ctx = call });
}

static void on_locked(void *ctx, const struct error *err)
{
    struct snapshot_call *call = ctx;
    if (err) {
        call_back(call, err);
        return;
    }
    struct error failure;
    sandbox_wake(call->op->box);
    if (call->begin(call, &failure) < 0)
        finish(call, &failure);
}

static void start(struct operation *op, const char *name, begin_fn *begin, api_snapshot_cb *done,
                  void *ctx)
{
    struct error err;
    if ((name && check_name(name, &err) < 0) || operation_open_sandbox(op, true, &err) < 0) {
        done(ctx, &(struct snapshot_result){ 0 }, &err);
        return;
    }
    struct snapshot_call *call = xmalloc(sizeof *call);
    *call =
        (struct snapshot_call){ .op = op, .begin = begin, .asked = name, .done = done, .ctx = ctx };
    operation_lock(op, on_locked, call);
}

/* Saving */

static void on_saved(void *ctx, struct snapshot *snapshot, const struct error *err)
{
    struct snapshot_call *call = ctx;
    struct sandbox *box = call->op->box;
    operation_on_cancel(call->op, NULL, NULL);
    if (!err) {
        call->result.snapshot = snapshot;
        call->result.bytes = json_get_count(snapshot->manifest, "bytes", 0);
        call->result.added_bytes = json_get_count(snapshot->manifest, "added_bytes", 0);
        if (call->name)
            metadata_set(&sandbox_metadata(box)->snapshot, call->name);
        snapshot_remember(snapshot, sandbox_metadata(box));
        sandbox_save_metadata(box);
    }
    finish(call, err);
}

static void cancel_save(void *job)
{
    snapshot_transfer_cancel(job);
}

static void on_frozen_to_save(void *ctx, json_t *reply, const struct buffer *body,
                              const struct error *err)
{
    struct snapshot_call *call = ctx;
    if (err || call->op->is_cancelled) {
        finish(call, err ?: &error_cancelled);
        return;
    }
    bool with_tmp = !call->name || sandbox_metadata(call->op->box)->e2b;
    struct snapshot_job *job =
        snapshot_transfer_save(call->op->box, call->draft, with_tmp, on_saved, call);
    call->draft = NULL;
    operation_on_cancel(call->op, cancel_save, job);
}

static void on_checkpointed(void *ctx, json_t *reply, const struct buffer *body,
                            const struct error *err)
{
    struct snapshot_call *call = ctx;
    if (err) {
        finish(call, err);
        return;
    }
    reply_decode_checkpoint(reply, &call->result.checkpoint);
    sandbox_set_frozen(call->op->box, true, on_frozen_to_save, call);
}

static int begin_unnamed_save(struct snapshot_call *call, struct error *err)
{
    struct sandbox *box = call->op->box;
    id_generate(call->id, "");
    call->draft =
        snapshot_begin(&call->op->manager->store, sandbox_dir(box), call->name, call->id, err);
    if (!call->draft)
        return -1;
    ask_guest(call, "checkpoint", call->id, on_checkpointed);
    return 0;
}

/* A first snapshot may be as large as the sandbox. Later ones store only what has changed. */
static int begin_save(struct snapshot_call *call, struct error *err)
{
    const struct sandbox_metadata *metadata = sandbox_metadata(call->op->box);
    if (disk_quota_require(call->op->manager, metadata->principal,
                           metadata->snapshot ? 0 : metadata->disk_bytes, err) < 0)
        return -1;
    call->name = xstrdup(call->asked ?: sandbox_id(call->op->box));
    return begin_unnamed_save(call, err);
}

void snapshot_save_for_fork(struct operation *op, api_snapshot_cb *done, void *ctx)
{
    start(op, NULL, begin_unnamed_save, done, ctx);
}

void api_snapshot_save(struct operation *op, const char *name, api_snapshot_cb *done, void *ctx)
{
    start(op, name, begin_save, done, ctx);
}

/* Restoring */

static void on_rolled_back(void *ctx, json_t *reply, const struct buffer *body,
                           const struct error *err)
{
    struct snapshot_call *call = ctx;
    struct rollback_reply rollback; /* without a reply, the variables count as lost */
    reply_decode_rollback(reply, &rollback);
    call->result.rollback = &rollback;
    if (call->failure.code) {
        finish(call, &call->failure);
        return;
    }
    call->op->restore.snapshot = xstrdup(call->name);
    call->op->restore.outcome = rollback.outcome;
    call->op->restore.state = rollback.state;
    finish(call, NULL);
}

/* Even a failure may have replaced files that processes have open, which the guest must deal with.
 * It then gets an id that matches no checkpoint. */
static void on_unpacked(void *ctx, const struct restored_system *system, const struct error *err)
{
    struct snapshot_call *call = ctx;
    if (err) {
        call->failure = *err;
    } else {
        call->result.system = *system;
        snapshot_remember(call->source, sandbox_metadata(call->op->box));
        sandbox_save_metadata(call->op->box);
    }
    call->is_unpacked = !err;
    ask_guest(call, "rollback", err ? "-" : call->id, on_rolled_back);
}

/* From here on it cannot be cancelled: the guest would still replace the files, under the calls
 * that came next. */
static void on_frozen_to_restore(void *ctx, json_t *reply, const struct buffer *body,
                                 const struct error *err)
{
    struct snapshot_call *call = ctx;
    if (err || call->op->is_cancelled)
        finish(call, err ?: &error_cancelled);
    else
        snapshot_transfer_restore(call->op->box, call->source, true, on_unpacked, call);
}

static int begin_restore(struct snapshot_call *call, struct error *err)
{
    const struct operation *op = call->op;
    const struct store *store = &op->manager->store;
    call->name = xstrdup(call->asked ?: sandbox_metadata(op->box)->snapshot ?: "");
    call->source = call->asked ? snapshot_open(store, op->client->principal, call->asked, err)
                               : snapshot_open_latest(store, sandbox_dir(op->box), err);
    const json_t *manifest = call->source ? call->source->manifest : NULL;
    if (!manifest || project_restore_begin(sandbox_dir(op->box), manifest, &call->project, err) < 0)
        return -1;
    const char *owner = json_get_string(manifest, "sandbox_id", "");
    if (!streq(owner, sandbox_id(op->box)))
        call->saved_by = xstrdup(owner);
    snprintf(call->id, sizeof call->id, "%s", json_get_string(manifest, "id", ""));
    call->result.bytes = json_get_count(manifest, "bytes", 0);
    sandbox_set_frozen(op->box, true, on_frozen_to_restore, call);
    return 0;
}

void api_snapshot_restore(struct operation *op, const char *name, api_snapshot_cb *done, void *ctx)
{
    start(op, name, begin_restore, done, ctx);
}

/* Without a sandbox */

int api_snapshot_delete(struct operation *op, const char *name, struct error *err)
{
    if (check_name(name, err) < 0 ||
        snapshot_delete(&op->manager->store, op->client->principal, name, err) < 0)
        return -1;
    gc_empty_trash(&op->manager->gc);
    return 0;
}

struct snapshot *snapshot_open_source(const struct client *client, const char *name,
                                      struct error *err)
{
    if (check_name(name, err) < 0)
        return NULL;
    return snapshot_open(&client->manager->store, client->principal, name, err);
}
