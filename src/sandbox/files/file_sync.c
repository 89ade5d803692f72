#include "sandbox/files/file_sync.h"

#include "os/fd.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/files/archive.h"
#include "sandbox/files/saved_system.h"

#define CHECK_EVERY_MS 1000
#define QUIET_MS 3000
/* After a copy, the next waits this many times as long as that one took. */
#define REST_FACTOR 20
#define AFTER_FAILURE_MS 30000
/* A sandbox that is never quiet is copied this often all the same. */
#define WHILE_BUSY_MS 600000
#define FINAL_TRIES 3

struct file_sync {
    uv_timer_t timer;
    struct sandbox *box;
    bool has_files;      /* the saved files are back in, so they may be replaced */
    bool is_saving;      /* a periodic copy is under way */
    uint64_t uses_saved; /* count_uses, as of the latest copy */
    void (*system_found)(struct sandbox *box);
    uint64_t rest_until_ms;
    uint64_t unsaved_since_ms; /* 0 if nothing is due */
};

struct save {
    struct sandbox *box;
    uint64_t began_ms, uses;
    void (*done)(struct sandbox *box); /* NULL unless it is the final one */
    unsigned failures;
};

static bool needs_sync(const struct sandbox *box)
{
    return box->backend->capabilities.files == FILES_IN_INSTANCE;
}

/* Only a call or a busy background job makes a copy due. A copy for each change by a quiet server
 * would keep the sandbox from being idle. */
static uint64_t count_uses(const struct sandbox *box)
{
    return box->meter.now.calls + box->background_activity;
}

/* Copying out */

static struct save *save_new(struct sandbox *box, void (*done)(struct sandbox *))
{
    struct save *save = xmalloc(sizeof *save);
    *save = (struct save){
        .box = box, .began_ms = sandbox_now_ms(box), .uses = count_uses(box), .done = done
    };
    if (sandbox_is_busy(box)) /* what runs now makes another copy due */
        save->uses--;
    sandbox_hold(box);
    return save;
}

static void start_save(struct save *save);

static void schedule_next(struct file_sync *sync, const struct save *save, bool has_failed)
{
    uint64_t now = sandbox_now_ms(sync->box);
    sync->is_saving = false;
    sync->unsaved_since_ms = 0;
    sync->rest_until_ms = now + (now - save->began_ms) * REST_FACTOR;
    if (has_failed)
        sync->rest_until_ms += AFTER_FAILURE_MS;
    else
        sync->uses_saved = save->uses;
}

static void on_saved(void *ctx, const struct error *err)
{
    struct save *save = ctx;
    struct sandbox *box = save->box;
    bool is_final = save->done;
    bool is_wanted = is_final ? box->state == SANDBOX_SYNCING : sandbox_is_live(box);
    if (is_wanted && err)
        log_line("%s: its files could not be copied to the state directory. %s", box->id,
                 err->message);
    if (is_wanted && is_final && !err)
        saved_files_set_stale(&box->manager->store, box->id, false);
    if (is_wanted && is_final && err && ++save->failures < FINAL_TRIES) {
        start_save(save);
        return;
    }
    if (box->file_sync)
        schedule_next(box->file_sync, save, err);
    if (is_final)
        save->done(box);
    sandbox_release(box);
    free(save);
}

static void start_save(struct save *save)
{
    struct sandbox *box = save->box;
    struct error err;
    struct snapshot_draft *draft = saved_files_begin(&box->manager->store, box->id, &err);
    if (draft)
        archive_save(box, save->done != NULL, draft, on_saved, save);
    else
        on_saved(save, &err);
}

static void on_check(uv_timer_t *timer)
{
    struct file_sync *sync = container_of(timer, struct file_sync, timer);
    struct sandbox *box = sync->box;
    if (!sandbox_is_live(box) || sync->is_saving || box->gate.is_locked)
        return;
    uint64_t now = sandbox_now_ms(box);
    bool is_paused = box->state == SANDBOX_PAUSED, is_temporary = box->metadata->is_temporary;
    bool is_busy = is_paused ? box->holds > 0 : sandbox_is_busy(box);
    if (!is_busy && (count_uses(box) == sync->uses_saved || is_temporary)) {
        sync->unsaved_since_ms = 0;
        sandbox_suspend_if_paused(box);
        return;
    }
    sync->unsaved_since_ms = sync->unsaved_since_ms ?: now;
    bool is_quiet = !is_busy && (is_paused || now >= box->active_ms + QUIET_MS);
    bool is_overdue = now >= sync->unsaved_since_ms + WHILE_BUSY_MS;
    if ((is_quiet || is_overdue) && now >= sync->rest_until_ms && !is_temporary) {
        sync->is_saving = true;
        start_save(save_new(box, NULL));
    }
}

static void on_processes_ended(void *save, json_t *reply, const struct buffer *body,
                               const struct error *err)
{
    if (err)
        on_saved(save, err);
    else
        start_save(save);
}

bool file_sync_final(struct sandbox *box, void (*done)(struct sandbox *box))
{
    if (!box->file_sync || !box->file_sync->has_files)
        return false;
    request_start(box->manager->loop, box->guest, &box->stop_error,
                  &(struct request_spec){ .op = "shutdown",
                                          .timeout_ms = box->manager->host.timeout_ms,
                                          .done = on_processes_ended,
                                          .ctx = save_new(box, done) });
    return true;
}

/* Copying in */

static void begin_checks(struct sandbox *box)
{
    box->file_sync->has_files = true;
    uv_timer_start(&box->file_sync->timer, on_check, CHECK_EVERY_MS, CHECK_EVERY_MS);
    if (saved_files_set_stale(&box->manager->store, box->id, true)) {
        sandbox_send_event(box, json_pack("{s:s}", "event", "files_outdated"));
        box->notices.from_backend =
            "It had ended without warning, or the last copy of its files had failed (the server's "
            "log says why). They are as they were last copied out, and the latest changes may be "
            "missing.";
    }
}

static void on_restored(void *ctx, const struct error *err)
{
    struct sandbox *box = ctx;
    struct error why;
    if (sandbox_is_live(box) && err) {
        error_set(&why, err->code,
                  "The sandbox's files could not be copied into it, and are still in the state "
                  "directory. %.800s",
                  err->message);
        sandbox_abort(box, &why);
    } else if (sandbox_is_live(box)) {
        begin_checks(box);
        saved_system_restore(box, box->file_sync->system_found);
    }
    sandbox_unlock(box);
}

static void restore(struct sandbox *box)
{
    struct error err;
    auto_fd int fd = saved_files_open(&box->manager->store, box->id, &err);
    if (fd >= 0)
        archive_restore(box, fd, on_restored, box);
    else
        on_restored(box, err.code == ERR_NOT_FOUND ? NULL : &err);
}

void file_sync_prepare(struct sandbox *box)
{
    if (needs_sync(box) && !box->is_new)
        call_gate_lock_now(&box->gate);
}

void file_sync_open(struct sandbox *box, void (*system_found)(struct sandbox *box))
{
    if (!needs_sync(box) || box->file_sync)
        return;
    if (!sandbox_is_live(box)) {
        if (!box->is_new)
            sandbox_unlock(box);
        return;
    }
    box->file_sync = xmalloc(sizeof *box->file_sync);
    *box->file_sync = (struct file_sync){ .box = box, .system_found = system_found };
    uv_timer_init(box->manager->loop, &box->file_sync->timer);
    if (box->is_new)
        begin_checks(box);
    else
        restore(box);
}

static void on_closed(uv_handle_t *handle)
{
    free(container_of((uv_timer_t *)handle, struct file_sync, timer));
}

void file_sync_close(struct sandbox *box)
{
    if (box->file_sync)
        uv_close((uv_handle_t *)&box->file_sync->timer, on_closed);
    box->file_sync = NULL;
}
