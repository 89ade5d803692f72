#include "sandbox/files/file_sync.h"

#include "os/fd.h"
#include "sandbox/files/transfer.h"
#include "sandbox/manager.h"
#include "sandbox/core/pause.h"
#include "store/snapshots.h"

#define LOOK_EVERY_MS 1000
#define QUIET_MS 3000
/* After a copy, it rests for this many times as long. */
#define REST_FACTOR 20
#define AFTER_FAILURE_MS 30000
/* One that is never quiet is copied this often all the same. */
#define WHILE_BUSY_MS 600000
#define LAST_TRIES 3

struct stow {
    uv_timer_t timer;
    struct sandbox *box;
    bool is_whole;        /* it has the files that were stowed, so they may be replaced */
    uint64_t calls_saved; /* count_uses, as of the latest copy */
    uint64_t rest_until_ms;
    uint64_t unsaved_since_ms; /* 0 if nothing is due */
    bool is_saving;
};

struct copy {
    struct sandbox *box;
    int file;                     /* to restore from, or -1 */
    struct snapshot_draft *draft; /* to save to, or NULL */
    uint64_t began_ms, calls;
    void (*done)(struct sandbox *box); /* for the last one */
    unsigned failures;
};

/* The disk limit is loosely held, and being over it must not cost the files. */
static void start_transfer(struct copy *copy, const char *op, int file,
                           void (*done)(void *, json_t *, json_t *, const struct error *))
{
    json_t *args = json_pack("{s:b}", "everything", true);
    json_set_count(args, "limit", (copy->box->manager->options.limits.disk_mb * 2 + 1024) * MIB);
    transfer_start(copy->box, &(struct transfer_spec){ .job = json_pack("{s:s}", "kind", op),
                                                       .op = op,
                                                       .args = args,
                                                       .is_last = copy->done != NULL,
                                                       .lets_sleep = true,
                                                       .file = file,
                                                       .done = done,
                                                       .ctx = copy });
}

/* Only a call or a busy background job makes a copy due. A copy for each change by a quiet server
 * would keep the sandbox from being idle. */
static uint64_t count_uses(const struct sandbox *box)
{
    return box->meter.now.calls + box->background_activity;
}

static struct copy *copy_new(struct sandbox *box, void (*done)(struct sandbox *))
{
    struct copy *copy = xmalloc(sizeof *copy);
    *copy = (struct copy){ .box = box,
                           .file = -1,
                           .began_ms = uv_now(box->manager->loop),
                           .calls = count_uses(box),
                           .done = done };
    copy->calls -= sandbox_is_busy(box); /* what runs now will make another due */
    sandbox_hold(box);
    return copy;
}

static void copy_free(struct copy *copy)
{
    closep(&copy->file);
    if (copy->done)
        copy->done(copy->box);
    sandbox_release(copy->box);
    free(copy);
}

static void save(struct copy *copy);

static bool is_still_wanted(const struct copy *copy)
{
    return copy->done ? copy->box->agent != NULL : copy->box->stop_reason == STOP_NONE;
}

static void on_saved(void *ctx, uint64_t bytes, const struct error *err)
{
    struct copy *copy = ctx;
    struct sandbox *box = copy->box;
    struct manager *manager = box->manager;
    bool is_wanted = is_still_wanted(copy);
    if (is_wanted && err)
        log_line("%s: its files could not be copied to the state folder. %s", box->id,
                 err->message);
    else if (is_wanted && copy->done)
        stowed_set_stale(&manager->store, box->id, false);
    gc_empty_trash(&manager->gc);

    uint64_t now = uv_now(manager->loop);
    if (box->stow) {
        box->stow->is_saving = false;
        box->stow->unsaved_since_ms = 0;
        box->stow->calls_saved = err ? box->stow->calls_saved : copy->calls;
        box->stow->rest_until_ms =
            now + (now - copy->began_ms) * REST_FACTOR + (err ? AFTER_FAILURE_MS : 0);
    }
    if (is_wanted && err && copy->done && ++copy->failures < LAST_TRIES)
        save(copy);
    else
        copy_free(copy);
}

static void on_received(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct copy *copy = ctx;
    if (!err && is_still_wanted(copy)) {
        snapshot_commit(copy->draft, copy->box->manager->loop, on_saved, copy);
        return;
    }
    snapshot_abandon(copy->draft);
    on_saved(copy, 0, err);
}

static void save(struct copy *copy)
{
    struct error err;
    copy->draft = stowed_begin(&copy->box->manager->store, copy->box->id, &err);
    if (copy->draft)
        start_transfer(copy, "save", snapshot_draft_fd(copy->draft), on_received);
    else
        on_saved(copy, 0, &err);
}

static void on_look(uv_timer_t *timer)
{
    struct stow *stow = container_of(timer, struct stow, timer);
    struct sandbox *box = stow->box;
    if (box->stop_reason != STOP_NONE || stow->is_saving || box->filling)
        return;
    uint64_t now = uv_now(timer->loop);
    bool is_busy = box->paused ? box->holds > 0 : sandbox_is_busy(box);
    if (!is_busy &&
        (count_uses(box) == stow->calls_saved || json_get_flag(box->record, "temporary"))) {
        stow->unsaved_since_ms = 0;
        sandbox_suspend_if_paused(box);
        return;
    }
    stow->unsaved_since_ms = stow->unsaved_since_ms ?: now;
    bool is_quiet = !is_busy && (box->paused || now >= box->active_ms + QUIET_MS);
    if ((is_quiet || now >= stow->unsaved_since_ms + WHILE_BUSY_MS) && now >= stow->rest_until_ms &&
        !json_get_flag(box->record, "temporary")) {
        stow->is_saving = true;
        save(copy_new(box, NULL));
    }
}

static void on_wound_up(void *copy, json_t *reply, const struct buffer *body,
                        const struct error *err)
{
    if (err)
        on_saved(copy, 0, err);
    else
        save(copy);
}

bool stow_for_last_time(struct sandbox *box, void (*done)(struct sandbox *box))
{
    if (!box->stow || !box->stow->is_whole)
        return false;
    box->paused = false;
    request_start(box->manager->loop, box->agent, &box->farewell,
                  &(struct request_spec){ .op = "wind_up",
                                          .timeout_ms = box->manager->host.timeout_ms,
                                          .done = on_wound_up,
                                          .ctx = copy_new(box, done) });
    return true;
}

static void begin_keeping(struct sandbox *box)
{
    box->stow->is_whole = true;
    uv_timer_start(&box->stow->timer, on_look, LOOK_EVERY_MS, LOOK_EVERY_MS);
    if (stowed_set_stale(&box->manager->store, box->id, true))
        box->report.notice = "It had ended without warning, or the last copy of its files had "
                             "failed (the server's log says why). They are as they were last "
                             "copied out, and the latest changes may be missing.";
}

static void on_restored(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct copy *copy = ctx;
    struct sandbox *box = copy->box;
    struct error why;
    if (box->stop_reason == STOP_NONE && err) {
        error_set(&why, err->code,
                  "The sandbox's files could not be copied into it, and are still in the state "
                  "folder. %.800s",
                  err->message);
        sandbox_stop_at_once(box, &why);
    } else if (box->stop_reason == STOP_NONE) {
        begin_keeping(box);
    }
    sandbox_admit_calls(box);
    copy_free(copy);
}

static void restore(struct sandbox *box)
{
    struct error err;
    struct copy *copy = copy_new(box, NULL);
    copy->file = stowed_open(&box->manager->store, box->id, &err);
    if (copy->file < 0)
        on_restored(copy, NULL, NULL, err.code == ERR_NOT_FOUND ? NULL : &err);
    else
        start_transfer(copy, "restore", copy->file, on_restored);
}

void stow_open(struct sandbox *box)
{
    if (box->stop_reason != STOP_NONE) {
        box->filling &= box->is_new;
        return;
    }
    box->stow = xmalloc(sizeof *box->stow);
    *box->stow = (struct stow){ .box = box };
    uv_timer_init(box->manager->loop, &box->stow->timer);
    if (box->is_new)
        begin_keeping(box);
    else
        restore(box);
}

static void on_closed(uv_handle_t *handle)
{
    free(container_of((uv_timer_t *)handle, struct stow, timer));
}

void stow_close(struct sandbox *box)
{
    if (box->stow)
        uv_close((uv_handle_t *)&box->stow->timer, on_closed);
    box->stow = NULL;
}
