#include "sandbox/core/idle.h"

#include "base/clock.h"
#include "sandbox/core/job.h"
#include "sandbox/manager.h"

/* The time of last use, which only retention reads, is written this often. */
#define MARK_USED_EVERY_MS 60000
/* A guest agent that does not answer within this many seconds is taken to be idle. They are counted
 * one by one, so that time in which the server was suspended does not count. */
#define CHECK_TIMEOUT_S 10

static uint64_t now_ms(const struct sandbox *box)
{
    return uv_now(box->manager->loop);
}

uint64_t sandbox_idle_timeout_ms(const struct sandbox *box)
{
    return json_get_count(box->record, "idle_timeout_ms", box->manager->options.idle_timeout_ms);
}

bool sandbox_is_busy(const struct sandbox *box)
{
    return box->holds > 0 || box->timed_jobs > 0;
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
    if (reason == STOP_QUIETLY && !TAILQ_EMPTY(&box->jobs))
        json_object_set_new(box->record, "stopped_for",
                            json_sprintf("The sandbox was stopped as idle, which ended %s%s.",
                                         TAILQ_FIRST(&box->jobs)->id,
                                         box->job_count > 1 ? " and its other jobs" : ""));
    sandbox_stop(box, reason, NULL);
}

static void on_timer(uv_timer_t *timer)
{
    struct sandbox *box = container_of(timer, struct sandbox, timer);
    if (now_ms(box) >= end_of_life_ms(box)) {
        stop(box, STOP_LIFETIME);
        return;
    }
    if (box->paused || box->idle_check_s == CHECK_TIMEOUT_S) {
        stop(box, STOP_QUIETLY);
        return;
    }
    if (box->idle_check_s++ == 0)
        sandbox_send_event(box, json_pack("{s:s, s:I}", "event", "idle_check", "timeout_ms",
                                          (json_int_t)sandbox_idle_timeout_ms(box)));
    uv_timer_start(timer, on_timer, 1000, 0);
}

static void note_active_at(struct sandbox *box, uint64_t active_ms)
{
    uint64_t now = now_ms(box), due = end_of_life_ms(box), timeout = sandbox_idle_timeout_ms(box);
    box->active_ms = active_ms;
    box->idle_check_s = 0;
    if (box->paused)
        due = MIN(due, active_ms + MAX(box->manager->options.retention.ms, timeout));
    else if (!sandbox_is_busy(box))
        due = MIN(due, active_ms + timeout);
    uv_timer_start(&box->timer, on_timer, MAX(due, now) - now, 0);

    if (now - box->marked_used_ms > MARK_USED_EVERY_MS) {
        store_mark_used(&box->stored);
        box->marked_used_ms = now;
    }
}

void sandbox_note_activity(struct sandbox *box)
{
    if (box->stop_reason == STOP_NONE && !box->is_spare)
        note_active_at(box, now_ms(box));
}

void idle_on_activity(struct sandbox *box, const json_t *event)
{
    if (box->stop_reason != STOP_NONE || box->idle_check_s == 0) /* a call has come meanwhile */
        return;
    uint64_t quiet_ms = json_get_count(event, "quiet_ms", UINT64_MAX);
    if (quiet_ms >= sandbox_idle_timeout_ms(box)) {
        stop(box, STOP_QUIETLY);
        return;
    }
    box->background_activity++;
    note_active_at(box, now_ms(box) - MIN(quiet_ms, now_ms(box)));
}
