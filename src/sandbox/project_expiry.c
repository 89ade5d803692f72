#include "sandbox/project_expiry.h"

#include <stdio.h>

#include "os/fd.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/project.h"
#include "store/project.h"
#include "wire/project_reports.h"
#include "worktree/project_layout.h"

struct visit {
    struct sandbox *box;
    bool expires;
    char *patch, *draft;
    struct sandbox_hook stopped;
};

static void log_failure(const char *id, const struct error *err)
{
    log_line("%s is kept, as its project's changes cannot be checked. %s", id, err->message);
}

static void on_stopped(struct sandbox_hook *hook, struct sandbox *box)
{
    free(container_of(hook, struct visit, stopped));
    if (box->metadata->patch_is_kept)
        gc_expire_now(&box->manager->gc);
    box->manager->is_visiting = false;
    project_expiry_run(box->manager);
}

static int keep_patch(const struct visit *visit, const json_t *written, struct error *err)
{
    struct changes_report report;
    reply_decode_changes(written, &report);
    if (report.changes.total == 0 && report.other_refs.total == 0)
        return 0;
    auto_free char *directory = project_path(&visit->box->manager->store, visit->box->id);
    auto_free char *made = path_join(directory, PROJECT_BUNDLE),
                   *bundle = project_bundle_path(visit->patch);
    if ((report.other_refs.total > 0 && rename(made, bundle) < 0) ||
        rename(visit->draft, visit->patch) < 0)
        return store_fail(err, "keep the patch");
    sandbox_log(visit->box, "patch kept", visit->patch);
    return 0;
}

/* If a call has reached the sandbox meanwhile, it is in use again, and is left running. */
static void on_compared(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct visit *visit = ctx;
    struct sandbox *box = visit->box;
    struct error failure;
    if (!err && visit->expires && box->is_visited && keep_patch(visit, written, &failure) < 0)
        err = &failure;
    if (err && !box->manager->closing)
        log_failure(box->id, err);
    unlink(visit->draft);
    free(visit->draft);
    free(visit->patch);

    if (box->is_visited && sandbox_is_live(box)) {
        box->metadata->patch_is_kept = visit->expires && !err;
        sandbox_add_hook(box, HOOK_STOPPED, &visit->stopped, on_stopped);
        sandbox_stop(box, STOP_RESUMABLE);
    } else {
        on_stopped(&visit->stopped, box);
    }
    sandbox_release(box);
}

static void on_ready(void *ctx, const struct error *err)
{
    struct visit *visit = ctx;
    struct error failure;
    auto_free char *directory = path_parent(visit->draft);
    make_directories(directory, 0700);
    auto_fd int fd = open(visit->draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (!err && fd < 0 && store_fail(&failure, "keep the patch") < 0)
        err = &failure;
    if (err) {
        on_compared(visit, NULL, NULL, err);
        return;
    }
    struct transfer_spec spec = project_transfer(visit->box, "diff");
    json_set_flag(spec.job, "is_last", visit->expires);
    json_set_flag(spec.job, "keeps_bundle", visit->expires);
    spec.file = fd;
    spec.done = on_compared;
    spec.ctx = visit;
    transfer_start(visit->box, &spec);
}

static void start_visit(struct manager *manager, const struct due_project *due)
{
    struct error err;
    uint64_t used_ms; /* it may have been used while it waited in the queue */
    auto_metadata struct sandbox_metadata *now =
        store_peek(&manager->store, due->id, &used_ms, &err);
    if (!now || used_ms != due->used_ms || store_is_locked(&manager->store, due->id))
        return;
    struct sandbox *box = manager_visit(manager, due->principal, due->id, &err);
    if (!box) {
        if (err.code != ERR_NOT_FOUND)
            log_failure(due->id, &err);
        return;
    }
    struct visit *visit = xmalloc(sizeof *visit);
    *visit = (struct visit){ .box = box,
                             .expires = due->expires,
                             .patch = store_patch_path(&manager->store, due->principal, due->id) };
    visit->draft = xasprintf("%s.new", visit->patch);
    manager->is_visiting = true;
    sandbox_hold(box);
    sandbox_when_ready(box, on_ready, visit);
}

void project_expiry_run(struct manager *manager)
{
    struct buffer *queue = &manager->gc.projects_due;
    while (queue->length > 0 && !manager->is_visiting && !manager->closing) {
        struct due_project due;
        memcpy(&due, queue->data, sizeof due);
        buffer_drop(queue, sizeof due);
        start_visit(manager, &due);
    }
}
