#include "sandbox/core/stop.h"

#include "egress/proxy_conn.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/job.h"
#include "sandbox/core/sandbox_private.h"

#define SYNC_TIMEOUT_MS 600000
#define SAVE_SYSTEM_TIMEOUT_MS 120000
#define MS_PER_OTHER_STOP 300

int sandbox_check_not_ended(const struct sandbox_metadata *metadata, const char *id,
                            struct error *err)
{
    const char *label = metadata->name ?: id;
    if (metadata->ended == ENDED_NOT)
        return 0;
    return fail(err, ERR_EXPIRED,
                "Sandbox '%s' %s. create_sandbox with name '%s' brings its files back.", label,
                metadata->ended == ENDED_BY_KILL ? "was killed"
                                                 : "reached the server's --max-lifetime",
                label);
}

static void set_stop_error(struct sandbox *box, const struct error *why)
{
    if (why)
        box->stop_error = *why;
    else if (box->stop_reason == STOP_DELETE)
        error_set(&box->stop_error, ERR_EXPIRED, "Sandbox '%s' was killed, and its files deleted.",
                  sandbox_label(box));
    else if (sandbox_check_not_ended(box->metadata, box->id, &box->stop_error) == 0)
        error_set(&box->stop_error, ERR_UNAVAILABLE,
                  "The sandbox was stopped, as the server is closing. Its files are kept.");
}

static const char *cause_to_log(const struct sandbox *box, enum stop_reason reason,
                                const struct error *why)
{
    if (why)
        return why->message;
    if (reason != STOP_RESUMABLE)
        return NULL;
    return box->manager->closing ? "the server closed" : "idle";
}

/* `why` may be NULL. */
static void record_reason(struct sandbox *box, enum stop_reason reason, const struct error *why)
{
    static const char *const events[] = { [STOP_RESUMABLE] = "stopped",
                                          [STOP_LIFETIME] = "expired",
                                          [STOP_KILL] = "killed",
                                          [STOP_DELETE] = "deleted" };
    box->stop_reason = box->metadata->is_temporary ? STOP_DELETE : reason;
    /* The directory, and with it the name, may have been released or passed to a successor. */
    if (box->stop_reason == STOP_DELETE && box->dir.metadata)
        store_drop_name(&box->manager->store, box->id, box->dir.metadata);
    sandbox_log(box, events[box->stop_reason], cause_to_log(box, reason, why));
    if (box->stop_reason != STOP_RESUMABLE)
        box->metadata->ended =
            box->stop_reason == STOP_LIFETIME ? ENDED_BY_LIFETIME : ENDED_BY_KILL;
    box->stop_steps->save(box);
    set_stop_error(box, why);
}

static void end_connections(struct sandbox *box)
{
    proxy_conn_close_all(&box->egress);
    sandbox_run_hooks(box, HOOK_STOPPING);
}

static void destroy(struct sandbox *box)
{
    if (!box->guest)
        return;
    sandbox_transition(box, SANDBOX_EVENT_STOP);
    uv_timer_stop(&box->timer);
    end_connections(box);
    guest_client_free(box->guest, &box->stop_error);
    box->guest = NULL;
    job_forget_all(box);
    box->stop_steps->destroy(box);
}

static uint64_t count_other_stops(const struct sandbox *box)
{
    uint64_t count = 0;
    const struct sandbox *other;
    TAILQ_FOREACH (other, &box->manager->sandboxes, link)
        if (other != box && other->state == SANDBOX_STOPPING)
            count++;
    return count;
}

/* Sandboxes that stop together compete for the CPUs, so a guest agent may not even have begun. */
static void on_deadline(uv_timer_t *timer)
{
    struct sandbox *box = container_of(timer, struct sandbox, timer);
    bool may_wait = (box->may_save_variables || box->is_saving_variables) &&
                    box->state == SANDBOX_STOPPING && !box->has_waited_for_others;
    uint64_t more_ms = may_wait ? count_other_stops(box) * MS_PER_OTHER_STOP : 0;
    box->has_waited_for_others |= may_wait;
    if (more_ms > 0)
        uv_timer_start(timer, on_deadline, MIN(more_ms, STOP_QUEUED_MS), 0);
    else
        destroy(box);
}

static void hang_up(struct sandbox *box)
{
    sandbox_transition(box, SANDBOX_EVENT_STOP);
    bool is_saving = box->has_writable_system && box->stop_reason != STOP_DELETE;
    if (box->guest && guest_client_hang_up(box->guest))
        uv_timer_start(&box->timer, on_deadline, is_saving ? SAVE_SYSTEM_TIMEOUT_MS : STOP_GRACE_MS,
                       0);
    else
        destroy(box);
}

void sandbox_note_writable_system(struct sandbox *box)
{
    /* The guest agent may find the first changes only as it stops. It gets more time once. */
    if (!box->has_writable_system && box->state == SANDBOX_STOPPING &&
        box->stop_reason != STOP_DELETE)
        uv_timer_start(&box->timer, on_deadline, SAVE_SYSTEM_TIMEOUT_MS, 0);
    box->has_writable_system = true;
}

void sandbox_extend_stop(struct sandbox *box)
{
    if (box->state != SANDBOX_STOPPING || box->stop_reason != STOP_RESUMABLE ||
        !box->may_save_variables || !uv_is_active((uv_handle_t *)&box->timer))
        return;
    box->may_save_variables = false;
    box->is_saving_variables = true;
    uv_timer_start(&box->timer, on_deadline, uv_timer_get_due_in(&box->timer) + SAVE_VARIABLES_MS,
                   0);
}

static const struct error stopped_by_user = { ERR_UNAVAILABLE,
                                              "The user stopped the sandbox. Its files are kept." };

static void stop(struct sandbox *box, enum stop_reason reason, const struct error *why)
{
    bool was_live = sandbox_is_live(box);
    record_reason(box, reason, why);
    if (!was_live)
        return;
    /* After a quota or a lost guard, code must not get the time that saving variables takes. */
    box->may_save_variables =
        box->stop_reason == STOP_RESUMABLE && (!why || why == &stopped_by_user);
    if (!box->may_save_variables)
        sandbox_send_event(box, json_pack("{s:s}", "event", "killed"));
    bool may_sync = box->file_sync && box->stop_reason != STOP_DELETE;
    sandbox_transition(box, may_sync ? SANDBOX_EVENT_SYNC : SANDBOX_EVENT_STOP);
    end_connections(box);
    if (box->state == SANDBOX_SYNCING && box->stop_steps->sync_files(box, hang_up))
        uv_timer_start(&box->timer, on_deadline, SYNC_TIMEOUT_MS, 0);
    else
        hang_up(box);
}

void sandbox_stop(struct sandbox *box, enum stop_reason reason)
{
    if (reason > box->stop_reason)
        stop(box, reason, NULL);
}

void sandbox_stop_with_error(struct sandbox *box, const struct error *why)
{
    stop(box, STOP_RESUMABLE, why);
}

void sandbox_stop_for_user(struct sandbox *box)
{
    sandbox_send_event(box, json_pack("{s:s, s:s}", "event", "stopping", "cause", "user"));
    stop(box, STOP_RESUMABLE, &stopped_by_user);
}

void sandbox_abort(struct sandbox *box, const struct error *why)
{
    if (sandbox_is_live(box))
        record_reason(box, STOP_RESUMABLE, why);
    destroy(box);
}

void sandbox_kill_for_violation(struct sandbox *box, const char *what, struct error *err)
{
    struct error why;
    error_set(&why, ERR_INTERNAL,
              "The sandbox was ended, as its guest agent %s. Its files are kept, and the next call "
              "starts it again.",
              what);
    if (err)
        *err = why;
    log_line("%s: %s", box->id, why.message);
    sandbox_abort(box, &why);
}

bool sandbox_never_ran(const struct sandbox *box)
{
    return box->is_new && !sandbox_was_set_up(box);
}

void sandbox_discard_files(struct manager *manager, struct sandbox_dir *dir,
                           const struct backend *backend)
{
    store_discard(dir);
    if (backend && backend->capabilities.files == FILES_IN_ENGINE)
        gc_empty_trash_and_orphans(&manager->gc);
    else
        gc_empty_trash(&manager->gc);
}

static void release_directory(struct sandbox *box)
{
    if (!box->dir.metadata) /* the successor has it */
        return;
    if (box->stop_reason == STOP_DELETE ||
        (box->stop_reason == STOP_RESUMABLE && sandbox_never_ran(box))) {
        sandbox_discard_files(box->manager, &box->dir, box->backend);
    } else {
        store_mark_used(&box->dir);
        store_release(&box->dir);
    }
}

void sandbox_finish_stop(struct sandbox *box)
{
    sandbox_unlist(box);
    release_directory(box);
    sandbox_hold(box);
    sandbox_transition(box, SANDBOX_EVENT_DESTROYED);
    sandbox_run_hooks(box, HOOK_STOPPED);
    sandbox_release(box);
}
