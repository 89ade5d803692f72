#include "sandbox/files/snapshot_transfer.h"

#include "archive/system_layers.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/files/archive.h"
#include "sandbox/files/saved_system.h"
#include "sandbox/files/transfer.h"
#include "store/packs.h"

#define MAX_REFERENCE 80

struct snapshot_job {
    struct sandbox *box;
    struct transfer *transfer; /* NULL unless it is under way */
    void *ctx;

    struct snapshot_draft *draft;
    snapshot_commit_cb *saved;

    const struct snapshot *snapshot;
    bool replaces, is_cancelled;
    struct sandbox_hook prepared, stopping;
    snapshot_restored_cb *restored;
};

json_t *snapshot_transfer_args(const struct sandbox *box)
{
    json_t *args = json_pack("{s:s}", "base", box->report.base_system);
    json_set_count(args, "limit", box->spec.limits.disk_mb * MIB);
    return args;
}

void snapshot_transfer_cancel(struct snapshot_job *job)
{
    job->is_cancelled = true;
    if (job->transfer)
        transfer_cancel(job->transfer);
}

/* Saving */

/* A reference becomes part of a directory's name. */
static void copy_reference(json_t *details, const json_t *report, const char *key)
{
    const char *text = json_get_string(report, key, "");
    size_t length = strlen(text);
    if (length > 0 && length < MAX_REFERENCE &&
        strspn(text, "-0123456789abcdefghijklmnopqrstuvwxyz") == length)
        json_set_string(details, key, text);
}

static json_t *details_of(const struct sandbox *box, const json_t *report)
{
    json_t *details = json_pack("{s:s, s:s*, s:b}", "backend", box->backend->name, "image",
                                box->image, "has_packages", json_get_flag(report, "has_packages"));
    json_object_set(details, "template", json_object_get(box->metadata->e2b, "template"));
    copy_reference(details, report, "top");
    for (size_t i = 0; i < SHARED_PARTS; i++)
        copy_reference(details, report, shared_part_names[i]);
    return details;
}

static void on_saved(void *ctx, struct snapshot *snapshot, const struct error *err)
{
    auto_free struct snapshot_job *job = ctx;
    job->saved(job->ctx, snapshot, err);
}

static void on_pack_received(void *ctx, json_t *report, json_t *clone, const struct error *err)
{
    struct snapshot_job *job = ctx;
    struct error invalid;
    job->transfer = NULL;
    err = err ?: sandbox_stop_error(job->box); /* it may then have read only some of its files */
    if (!err && snapshot_draft_describe(job->draft, details_of(job->box, report),
                                        json_object_get(report, "packs"), &invalid) < 0)
        err = &invalid;
    if (err) {
        snapshot_abandon(job->draft);
        on_saved(job, NULL, err);
    } else {
        snapshot_commit(job->draft, job->box->manager->loop, on_saved, job);
    }
}

struct snapshot_job *snapshot_transfer_save(struct sandbox *box, struct snapshot_draft *draft,
                                            bool with_tmp, snapshot_commit_cb *done, void *ctx)
{
    struct snapshot_job *job = xmalloc(sizeof *job);
    *job = (struct snapshot_job){ .box = box, .draft = draft, .saved = done, .ctx = ctx };
    json_t *args = snapshot_transfer_args(box), *helper_job = json_pack("{s:s}", "kind", "receive");
    json_object_update_new(args, snapshot_draft_offer(draft));
    json_set_flag(args, "tmp", with_tmp);
    /* Shared packages are outside the disk limit, but may have to be stored. */
    json_set_count(helper_job, "max_received", archive_limit(box->manager));
    job->transfer = transfer_start(box, &(struct transfer_spec){ .job = helper_job,
                                                                 .op = "save",
                                                                 .args = args,
                                                                 .file = snapshot_draft_fd(draft),
                                                                 .done = on_pack_received,
                                                                 .ctx = job });
    return job;
}

/* Restoring */

static void on_restored(void *ctx, json_t *report, json_t *clone, const struct error *err)
{
    auto_free struct snapshot_job *job = ctx;
    if (json_get_flag(report, "damaged") && job->snapshot->has_packs)
        packs_distrust(job->snapshot->fd);
    struct restored_system system = { .is_other_base = json_get_flag(report, "other_base"),
                                      .has_set_aside = json_get_flag(report, "set_aside"),
                                      .is_pending = json_get_flag(report, "new_mirror") };
    guest_decode_lost_packages(json_object_get(report, "lost_packages"), system.lost_packages);
    job->restored(job->ctx, &system, err);
}

static void start_restore(struct snapshot_job *job)
{
    const struct snapshot *snapshot = job->snapshot;
    json_t *args = snapshot_transfer_args(job->box);
    if (snapshot->has_packs)
        json_object_set(args, "top", json_object_get(snapshot->manifest, "top"));
    json_set_flag(args, "tmp",
                  snapshot->is_unnamed || json_object_get(snapshot->manifest, "template"));
    json_set_flag(args, "verify", snapshot->is_touched);
    json_set_flag(args, "replaces", job->replaces);
    job->transfer = transfer_start(
        job->box, &(struct transfer_spec){
                      .job = json_pack("{s:s}", "kind", snapshot->has_packs ? "packs" : "send"),
                      .op = "restore",
                      .args = args,
                      .file = snapshot->fd,
                      .done = on_restored,
                      .ctx = job });
    if (job->is_cancelled)
        transfer_cancel(job->transfer);
}

/* If the system stays read-only, the guest sets the packages aside. */
static void on_system_prepared(struct sandbox_hook *hook, struct sandbox *box)
{
    struct snapshot_job *job = container_of(hook, struct snapshot_job, prepared);
    sandbox_remove_hook(&job->prepared);
    sandbox_remove_hook(&job->stopping);
    start_restore(job);
}

static void on_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    on_system_prepared(&container_of(hook, struct snapshot_job, stopping)->prepared, box);
}

struct snapshot_job *snapshot_transfer_restore(struct sandbox *box, const struct snapshot *snapshot,
                                               bool replaces, snapshot_restored_cb *done, void *ctx)
{
    struct snapshot_job *job = xmalloc(sizeof *job);
    *job = (struct snapshot_job){
        .box = box, .snapshot = snapshot, .replaces = replaces, .restored = done, .ctx = ctx
    };
    if (!json_get_flag(snapshot->manifest, "has_packages") || !box->backend->make_writable ||
        !sandbox_is_live(box)) {
        start_restore(job);
        return job;
    }
    sandbox_add_hook(box, HOOK_SYSTEM_PREPARED, &job->prepared, on_system_prepared);
    sandbox_add_hook(box, HOOK_STOPPING, &job->stopping, on_stopping);
    sandbox_prepare_system(box);
    return job;
}
