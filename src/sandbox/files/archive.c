#include "sandbox/files/archive.h"

#include "sandbox/core/idle.h"
#include "sandbox/files/transfer.h"

struct archive_job {
    struct sandbox *box;
    bool is_final;
    struct snapshot_draft *draft; /* NULL for a restore */
    archive_cb *done;
    void *ctx;
};

uint64_t archive_limit(const struct manager *manager)
{
    return (manager->options.limits.disk_mb * 2 + 1024) * MIB;
}

static void finish(void *ctx, struct snapshot *unused, const struct error *err)
{
    auto_free struct archive_job *job = ctx;
    if (job->draft) /* the archive that it replaced, or the draft itself */
        gc_empty_trash(&sandbox_manager(job->box)->gc);
    job->done(job->ctx, err);
    sandbox_release(job->box);
}

/* A guest that is being stopped may have packed only some of its files. */
static const struct error *why_incomplete(const struct archive_job *job)
{
    bool is_expected = job->is_final && sandbox_state(job->box) == SANDBOX_SYNCING;
    return is_expected ? NULL : sandbox_stop_error(job->box);
}

static void on_transferred(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct archive_job *job = ctx;
    if (job->draft && !err)
        err = why_incomplete(job);
    if (job->draft && !err) {
        snapshot_commit(job->draft, sandbox_manager(job->box)->loop, finish, job);
        return;
    }
    snapshot_abandon(job->draft);
    finish(job, NULL, err);
}

static void start(const struct archive_job *settings, int fd)
{
    struct archive_job *job = xmalloc(sizeof *job);
    *job = *settings;
    json_t *args = json_object();
    json_set_count(args, "limit", archive_limit(sandbox_manager(job->box)));
    sandbox_hold(job->box);
    transfer_start(job->box, &(struct transfer_spec){
                                 .job = json_pack("{s:s}", "kind", job->draft ? "receive" : "send"),
                                 .op = job->draft ? "send_archive" : "receive_archive",
                                 .args = args,
                                 .is_final_sync = job->is_final,
                                 .leaves_paused = true,
                                 .file = fd,
                                 .done = on_transferred,
                                 .ctx = job });
}

void archive_save(struct sandbox *box, bool is_final, struct snapshot_draft *draft,
                  archive_cb *done, void *ctx)
{
    start(&(struct archive_job){ box, is_final, draft, done, ctx }, snapshot_draft_fd(draft));
}

void archive_restore(struct sandbox *box, int fd, archive_cb *done, void *ctx)
{
    start(&(struct archive_job){ .box = box, .done = done, .ctx = ctx }, fd);
}
