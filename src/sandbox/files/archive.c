#include "sandbox/files/archive.h"

#include "sandbox/core/idle.h"
#include "sandbox/files/transfer.h"

struct archive_job {
    struct sandbox *box;
    enum archive_purpose purpose;
    struct transfer *transfer;    /* NULL once it has ended */
    struct snapshot_draft *draft; /* NULL for a restore */
    archive_cb *done;
    void *ctx;
};

static void finish(void *ctx, uint64_t bytes, const struct error *err)
{
    auto_free struct archive_job *job = ctx;
    if (job->draft) /* the archive that it replaced, or the draft itself */
        gc_empty_trash(&sandbox_manager(job->box)->gc);
    job->done(job->ctx, bytes, err);
    sandbox_release(job->box);
}

/* A guest that is being stopped may have packed only some of its files. */
static const struct error *why_incomplete(const struct archive_job *job)
{
    bool is_expected =
        job->purpose == ARCHIVE_FINAL_SYNC && sandbox_state(job->box) == SANDBOX_SYNCING;
    return is_expected ? NULL : sandbox_stop_error(job->box);
}

static void on_transferred(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct archive_job *job = ctx;
    job->transfer = NULL;
    if (job->draft && !err)
        err = why_incomplete(job);
    if (job->draft && !err) {
        snapshot_commit(job->draft, sandbox_manager(job->box)->loop, finish, job);
        return;
    }
    snapshot_abandon(job->draft);
    finish(job, 0, err);
}

static struct archive_job *start(const struct archive_job *settings, const char *op, int fd)
{
    struct archive_job *job = xmalloc(sizeof *job);
    *job = *settings;
    bool is_sync = job->purpose == ARCHIVE_SYNC || job->purpose == ARCHIVE_FINAL_SYNC;
    json_t *args = json_pack("{s:b, s:b}", "everything", is_sync, "replaces",
                             job->purpose == ARCHIVE_SNAPSHOT && !job->draft);
    /* The disk limit is enforced loosely, and being over it must not cost the files. */
    if (is_sync)
        json_set_count(args, "limit",
                       (sandbox_manager(job->box)->options.limits.disk_mb * 2 + 1024) * MIB);
    sandbox_hold(job->box);
    job->transfer = transfer_start(
        job->box, &(struct transfer_spec){ .job = json_pack("{s:s}", "kind", op),
                                           .op = op,
                                           .args = args,
                                           .is_final_sync = job->purpose == ARCHIVE_FINAL_SYNC,
                                           .leaves_paused = is_sync,
                                           .file = fd,
                                           .done = on_transferred,
                                           .ctx = job });
    return job;
}

struct archive_job *archive_save(struct sandbox *box, enum archive_purpose purpose,
                                 struct snapshot_draft *draft, archive_cb *done, void *ctx)
{
    struct archive_job job = { box, purpose, .draft = draft, .done = done, .ctx = ctx };
    return start(&job, "save", snapshot_draft_fd(draft));
}

struct archive_job *archive_restore(struct sandbox *box, enum archive_purpose purpose, int fd,
                                    archive_cb *done, void *ctx)
{
    struct archive_job job = { box, purpose, .done = done, .ctx = ctx };
    return start(&job, "restore", fd);
}

void archive_cancel(struct archive_job *job)
{
    if (job->transfer)
        transfer_cancel(job->transfer);
}
