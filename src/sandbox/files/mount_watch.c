#include "sandbox/files/mount_watch.h"

#include "backends/common/mounts/protection.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"

#define CHECK_EVERY_MS 1000
#define MAX_UNREPORTED 100

struct waiter {
    void (*done)(void *ctx);
    void *ctx;
    STAILQ_ENTRY(waiter) link;
};
STAILQ_HEAD(waiters, waiter);

struct mount_watch {
    struct sandbox *box; /* NULL once the watch is closed */
    struct protection *protection;
    uv_timer_t timer;
    uv_work_t work;
    bool is_checking, delays_calls, code_has_run, has_stopped_box;
    struct mount_check check;
    /* A running check may have missed what a new waiter needs, so that waits for the next one. */
    struct waiters current, next;
    json_t *unreported, *repositories;
};

static void on_closed(uv_handle_t *timer)
{
    auto_free struct mount_watch *watch = container_of(timer, struct mount_watch, timer);
    protection_free(watch->protection);
    json_decref(watch->unreported);
    json_decref(watch->repositories);
}

static void check_in_pool(uv_work_t *work)
{
    struct mount_watch *watch = container_of(work, struct mount_watch, work);
    protection_check(watch->protection, &watch->check);
}

static void take_result(struct mount_watch *watch)
{
    json_auto_t *findings = watch->check.news;
    for (size_t i = 0;
         i < json_array_size(findings) && json_array_size(watch->unreported) < MAX_UNREPORTED; i++)
        json_array_append(watch->unreported, json_array_get(findings, i));
    if (watch->check.repositories) {
        json_decref(watch->repositories);
        watch->repositories = watch->check.repositories;
    }
    if (watch->box && watch->check.lost.code) {
        watch->has_stopped_box = sandbox_is_live(watch->box);
        watch->box->spec.ending(watch->box, &watch->check.lost, true);
    }
}

static void start_check(struct mount_watch *watch);

static void after_check(uv_work_t *work, int status)
{
    struct mount_watch *watch = container_of(work, struct mount_watch, work);
    take_result(watch);
    while (!STAILQ_EMPTY(&watch->current)) {
        auto_free struct waiter *waiter = STAILQ_FIRST(&watch->current);
        STAILQ_REMOVE_HEAD(&watch->current, link);
        waiter->done(waiter->ctx);
    }
    watch->is_checking = false;
    if (!watch->box)
        uv_close((uv_handle_t *)&watch->timer, on_closed);
    else if (!STAILQ_EMPTY(&watch->next))
        start_check(watch);
}

/* Only a check with waiters scans the mounts. A periodic one just looks for lost guards. */
static void start_check(struct mount_watch *watch)
{
    if (watch->is_checking)
        return;
    bool has_jobs = watch->box->job_count > 0, scans = !STAILQ_EMPTY(&watch->next);
    watch->is_checking = true;
    watch->check = (struct mount_check){ .scans = scans,
                                         .code_has_run = watch->code_has_run || has_jobs,
                                         .news = json_array() };
    if (scans)
        watch->code_has_run = has_jobs;
    STAILQ_CONCAT(&watch->current, &watch->next);
    uv_queue_work(watch->timer.loop, &watch->work, check_in_pool, after_check);
}

static void await_check(struct mount_watch *watch, void (*done)(void *ctx), void *ctx)
{
    struct waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct waiter){ .done = done, .ctx = ctx };
    STAILQ_INSERT_TAIL(&watch->next, waiter, link);
    start_check(watch);
}

bool mount_watch_is_active(const struct sandbox *box)
{
    return box->mount_watch && sandbox_was_launched(box);
}

static void on_timer(uv_timer_t *timer)
{
    struct mount_watch *watch = container_of(timer, struct mount_watch, timer);
    if (mount_watch_is_active(watch->box) &&
        (sandbox_is_live(watch->box) || watch->box->is_saving_variables))
        start_check(watch);
}

void mount_watch_open(struct sandbox *box)
{
    if (box->spec.mount_count == 0)
        return;
    struct mount_watch *watch = box->mount_watch = xzalloc(sizeof *watch);
    watch->box = box;
    watch->unreported = json_array();
    watch->protection = box->spec.protection =
        protection_new(box->spec.mounts, box->spec.mount_count, box->metadata->repositories);
    STAILQ_INIT(&watch->current);
    STAILQ_INIT(&watch->next);
    uv_timer_init(box->manager->loop, &watch->timer);
    for (size_t i = 0; i < box->spec.mount_count; i++)
        if (box->spec.mounts[i].writable)
            uv_timer_start(&watch->timer, on_timer, CHECK_EVERY_MS, CHECK_EVERY_MS);
}

void mount_watch_close(struct sandbox *box)
{
    struct mount_watch *watch = box->mount_watch;
    if (!watch)
        return;
    watch->box = NULL;
    uv_timer_stop(&watch->timer);
    if (!watch->is_checking)
        uv_close((uv_handle_t *)&watch->timer, on_closed);
}

static void end_call_delay(void *ctx)
{
    struct sandbox *box = ctx;
    box->mount_watch->delays_calls = false;
    call_gate_end_delay(&box->gate);
    sandbox_release(box);
}

bool mount_watch_before_call(struct sandbox *box)
{
    if (!mount_watch_is_active(box))
        return false;
    if (!box->mount_watch->delays_calls) {
        box->mount_watch->delays_calls = true;
        call_gate_delay(&box->gate);
        sandbox_hold(box);
        await_check(box->mount_watch, end_call_delay, box);
    }
    return true;
}

bool mount_watch_has_stopped(const struct sandbox *box)
{
    return box->mount_watch && box->mount_watch->has_stopped_box &&
           box->stop_reason == STOP_RESUMABLE;
}

void mount_watch_after_call(struct sandbox *box, void (*done)(void *ctx), void *ctx)
{
    box->mount_watch->code_has_run = true;
    await_check(box->mount_watch, done, ctx);
}

/* The metadata keeps the repositories that have been reported, so the next start can report one
 * that a job created just before a stop. */
json_t *mount_watch_take_findings(struct sandbox *box)
{
    struct mount_watch *watch = box->mount_watch;
    if (watch->repositories && !json_equal(watch->repositories, box->metadata->repositories)) {
        json_decref(box->metadata->repositories);
        box->metadata->repositories = json_incref(watch->repositories);
        sandbox_save_metadata(box);
    }
    json_t *findings = watch->unreported;
    watch->unreported = json_array();
    return findings;
}
