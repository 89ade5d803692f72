/* The steps: launch with the shared parts, wait for the set-up, restore the files, and restore the
 * interpreters. Each ends in the next, or in finish(). */
#include "sandbox/snapshot_fill.h"

#include <stdio.h>

#include "archive/system_layers.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/files/saved_system.h"
#include "sandbox/shared_parts.h"
#include "sandbox/start.h"
#include "store/project.h"

/* It may follow the restore of a container's system. */
#define ROLLBACK_TIMEOUT_MS 660000

struct fill {
    struct sandbox *box;
    struct snapshot *snapshot;
    struct snapshot_fill_result *result;
};

void snapshot_fill_prepare(const struct snapshot *snapshot, struct sandbox_metadata *settings)
{
    settings->is_temporary = true;
    settings->awaits_shared_parts = shared_parts_exist_in(snapshot);
    snapshot_remember(snapshot, settings);
}

static void finish(struct fill *fill, const struct error *err)
{
    struct sandbox *box = fill->box;
    json_object_del(box->metadata->shared_parts, shared_part_names[SHARED_WORKSPACE]);
    snapshot_unref(fill->snapshot);
    free(fill);
    sandbox_end_filling(box, err);
    sandbox_release(box);
}

static void on_rolled_back(void *ctx, json_t *reply, const struct buffer *body,
                           const struct error *err)
{
    struct fill *fill = ctx;
    struct rollback_reply rollback;
    reply_decode_rollback(reply, &rollback);
    fill->result->has_variables = rollback.has_variables;
    snprintf(fill->result->no_variables, sizeof fill->result->no_variables, "%s",
             rollback.reason ?: "");
    snprintf(fill->result->losses, sizeof fill->result->losses, "%s", rollback.losses);
    finish(fill, err);
}

static void ignore_system(struct sandbox *box)
{
}

static void on_restored(void *ctx, const struct restored_system *system, const struct error *err)
{
    struct fill *fill = ctx;
    struct sandbox *box = fill->box;
    if (err) {
        finish(fill, err);
        return;
    }
    fill->result->system = *system;
    if (system->is_pending)
        saved_system_restore(box, ignore_system);
    bool is_shared = box->spec.shared[SHARED_CHECKPOINT] && box->backend->capabilities.shares_parts;
    json_t *args = json_pack("{s:s, s:b, s:s*}", "snapshot", snapshot_id(fill->snapshot), "is_new",
                             true, "directory", is_shared ? GUEST_SHARED "/checkpoint" : NULL);
    sandbox_request(box, &(struct request_spec){ .op = "rollback",
                                                 .args = args,
                                                 .timeout_ms = ROLLBACK_TIMEOUT_MS,
                                                 .done = on_rolled_back,
                                                 .ctx = fill });
}

static void on_set_up(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct fill *fill = ctx;
    if (err)
        finish(fill, err);
    else
        snapshot_transfer_restore(fill->box, fill->snapshot, false, on_restored, fill);
}

static int restore_project(struct sandbox *box, const struct snapshot *snapshot, struct error *err)
{
    struct project_restore restore;
    if (project_restore_begin(&box->dir, snapshot->manifest, &restore, err) < 0)
        return -1;
    project_restore_finish(&box->dir, &restore);
    project_restore_clear(&restore);
    return 0;
}

void snapshot_fill(struct sandbox *box, struct snapshot *snapshot,
                   struct snapshot_fill_result *result)
{
    struct fill *fill = xmalloc(sizeof *fill);
    *fill = (struct fill){ .box = box, .snapshot = snapshot_ref(snapshot), .result = result };
    sandbox_hold(box);
    if (box->metadata->awaits_shared_parts)
        shared_parts_provide(box, snapshot);
    struct error err;
    if (restore_project(box, snapshot, &err) < 0) {
        finish(fill, &err);
        return;
    }
    /* The restore's tunnel could overtake the set-up, but a request cannot. */
    sandbox_request(box, &(struct request_spec){ .op = "barrier",
                                                 .timeout_ms = REQUEST_TIMEOUT_MS,
                                                 .done = on_set_up,
                                                 .ctx = fill });
}

void snapshot_fill_forget_fork(struct sandbox *parent)
{
    if (!parent->last_fork)
        return;
    snapshot_unref(parent->last_fork);
    parent->last_fork = NULL;
    gc_empty_trash(&parent->manager->gc);
}

void snapshot_fill_keep_fork(struct sandbox *parent, struct snapshot *snapshot)
{
    snapshot_fill_forget_fork(parent);
    if (sandbox_is_live(parent))
        parent->last_fork = snapshot_ref(snapshot);
}
