#include "sandbox/core/idle.h"

#include "base/clock.h"
#include "sandbox/core/job.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"

/* The time of last use, which only retention reads, is written this often. */
#define MARK_USED_EVERY_MS 60000
/* A guest agent that does not answer within this many seconds is taken to be idle. They are counted
 * one by one, so that time in which the server was suspended does not count. */
#define CHECK_TIMEOUT_S 10
#define RECHECK_DEADLINE_MS 50

uint64_t sandbox_idle_timeout_ms(const struct sandbox *box)
{
    return box->metadata->idle_timeout_ms ?: box->manager->options.idle_timeout_ms;
}

bool sandbox_is_busy(const struct sandbox *box)
{
    return box->holds > 0 || box->timed_jobs > 0;
}

uint64_t sandbox_idle_ms(const struct sandbox *box)
{
    return sandbox_is_busy(box) ? 0 : sandbox_now_ms(box) - box->active_ms;
}

static uint64_t end_of_life_ms(const struct sandbox *box)
{
    return box->started_ms + box->manager->options.max_lifetime_ms;
}

/* The guest agent writes the cause into the record of each job that the stop ends. */
static void stop(struct sandbox *box, enum stop_reason reason)
{
    const char *cause = reason == STOP_LIFETIME ? "lifetime" : "idle";
    sandbox_send_event(box, json_pack("{s:s, s:s}", "event", "stopping", "cause", cause));
    if (reason == STOP_RESUMABLE && !TAILQ_EMPTY(&box->jobs)) {
        auto_free char *why =
            xasprintf("The sandbox was stopped as idle, which ended %s%s.",
                      TAILQ_FIRST(&box->jobs)->id, box->job_count > 1 ? " and its other jobs" : "");
        metadata_set(&box->metadata->stopped_for, why);
    }
    sandbox_stop(box, reason);
}

static uint64_t ms_to_deadline(const struct sandbox *box)
{
    uint64_t deadline = box->metadata->deadline_ms;
    return deadline - MIN(clock_ms(CLOCK_REALTIME), deadline);
}

static void on_timer(uv_timer_t *timer);

/* A pause must wait for a snapshot that is under way. */
static void check_deadline(struct sandbox *box)
{
    bool pauses = box->metadata->pauses_at_deadline;
    if (ms_to_deadline(box) > 0 || (pauses && sandbox_has_queue(box))) {
        uv_timer_start(&box->timer, on_timer, RECHECK_DEADLINE_MS, 0);
    } else if (pauses) {
        box->metadata->deadline_ms = 0;
        sandbox_save_metadata(box);
        sandbox_pause(box, NULL, NULL);
    } else {
        sandbox_stop(box, STOP_DELETE);
    }
}

static void on_timer(uv_timer_t *timer)
{
    struct sandbox *box = container_of(timer, struct sandbox, timer);
    if (sandbox_now_ms(box) >= end_of_life_ms(box)) {
        stop(box, STOP_LIFETIME);
        return;
    }
    if (box->metadata->deadline_ms) {
        check_deadline(box);
        return;
    }
    if (box->state == SANDBOX_PAUSED || box->idle_check_s == CHECK_TIMEOUT_S) {
        stop(box, STOP_RESUMABLE);
        return;
    }
    if (box->idle_check_s++ == 0)
        sandbox_send_event(box, json_pack("{s:s, s:I}", "event", "idle_check", "timeout_ms",
                                          (json_int_t)sandbox_idle_timeout_ms(box)));
    uv_timer_start(timer, on_timer, 1000, 0);
}

static void note_active_at(struct sandbox *box, uint64_t active_ms)
{
    uint64_t now = sandbox_now_ms(box), due = end_of_life_ms(box);
    uint64_t timeout = sandbox_idle_timeout_ms(box);
    box->active_ms = active_ms;
    box->idle_check_s = 0;
    if (box->metadata->deadline_ms)
        due = MIN(due, now + ms_to_deadline(box));
    else if (box->state == SANDBOX_PAUSED)
        due = MIN(due, active_ms + MAX(box->manager->options.retention.ms, timeout));
    else if (!sandbox_is_busy(box))
        due = MIN(due, active_ms + timeout);
    uv_timer_start(&box->timer, on_timer, MAX(due, now) - now, 0);

    if (now - box->marked_used_ms > MARK_USED_EVERY_MS) {
        store_mark_used(&box->dir);
        box->marked_used_ms = now;
    }
}

void sandbox_note_activity(struct sandbox *box)
{
    if (sandbox_is_live(box) && !box->is_warm)
        note_active_at(box, sandbox_now_ms(box));
}

void idle_on_activity(struct sandbox *box, uint64_t quiet_ms)
{
    if (!sandbox_is_live(box) || box->idle_check_s == 0) /* a call has come meanwhile */
        return;
    if (quiet_ms >= sandbox_idle_timeout_ms(box)) {
        stop(box, STOP_RESUMABLE);
        return;
    }
    uint64_t now = sandbox_now_ms(box);
    box->background_activity++;
    note_active_at(box, now - MIN(quiet_ms, now));
}

void sandbox_hold(struct sandbox *box)
{
    box->holds++;
    sandbox_note_activity(box);
}

void sandbox_release(struct sandbox *box)
{
    box->holds--;
    sandbox_note_activity(box);
    if (box->holds > 0)
        return;
    if (box->state == SANDBOX_STOPPED)
        sandbox_free(box);
    else if (!box->file_sync) /* that suspends it after copying its files */
        sandbox_suspend_if_paused(box);
}
