#include "sandbox/core/sandbox.h"

#include "base/clock.h"
#include "egress/proxy_conn.h"
#include "sandbox/files/file_sync.h"
#include "sandbox/guest_env.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/job.h"
#include "sandbox/launch.h"
#include "sandbox/manager.h"
#include "sandbox/core/pause.h"
#include "sandbox/ports/ports.h"

/* How long the agent gets to end its processes and answer for them. */
#define STOP_GRACE_MS 700

static uint64_t now_ms(const struct sandbox *box)
{
    return uv_now(box->manager->loop);
}

const char *sandbox_label(const struct sandbox *box)
{
    return json_get_string(box->record, "name", box->id);
}

void sandbox_log(const struct sandbox *box, const char *event, const char *reason)
{
    audit_event(&box->manager->audit, box->id, box->record, event, reason);
}

void sandbox_attach(struct sandbox *box, struct attachment *attachment,
                    void (*stopping)(struct attachment *, const struct error *))
{
    attachment->stopping = stopping;
    LIST_INSERT_HEAD(&box->attachments, attachment, link);
}

void sandbox_detach(struct attachment *attachment)
{
    if (attachment->stopping)
        LIST_REMOVE(attachment, link);
    attachment->stopping = NULL;
}

struct channel *sandbox_open_channel(struct sandbox *box, const char *op, json_t *args,
                                     struct error *err)
{
    *err = box->farewell;
    return box->stop_reason == STOP_NONE ? agent_open_channel(box->agent, op, args, err) : NULL;
}

void sandbox_flush(struct sandbox *box)
{
    if (box->agent)
        agent_flush(box->agent);
}

void sandbox_send_event(struct sandbox *box, json_t *event)
{
    if (box->agent)
        agent_send_event(box->agent, event);
    else
        json_decref(event);
}

int sandbox_check_not_ended(const json_t *record, const char *id, struct error *err)
{
    const char *ended = json_get_string(record, "ended", NULL);
    const char *label = json_get_string(record, "name", id);
    if (!ended)
        return 0;
    return fail(err, ERR_EXPIRED,
                "Sandbox '%s' %s. create_sandbox with name '%s' brings its files back.", label,
                streq(ended, "kill") ? "was killed" : "reached the server's --max-lifetime", label);
}

static void note_ending(json_t *record, enum stop_reason reason)
{
    if (reason == STOP_NONE)
        json_object_del(record, "ended");
    else if (reason != STOP_QUIETLY)
        json_set_string(record, "ended", reason == STOP_LIFETIME ? "lifetime" : "kill");
}

void sandbox_record_ending(struct stored *stored, enum stop_reason reason)
{
    note_ending(stored->record, reason);
    store_save_or_log(stored);
}

/* Stopping */

static void on_closed(uv_handle_t *handle)
{
    struct sandbox *box = container_of((uv_timer_t *)handle, struct sandbox, timer);
    json_decref(box->record);
    json_decref(box->languages);
    free(box->unreported.text);
    egress_clear(&box->egress);
    launch_clear(box);
    free(box);
}

static void free_if_unused(struct sandbox *box)
{
    if (box->stopped && box->holds == 0)
        uv_close((uv_handle_t *)&box->timer, on_closed);
}

static bool never_ran(const struct sandbox *box)
{
    return box->is_new && !box->languages;
}

static void put_away_files(struct sandbox *box)
{
    struct manager *manager = box->manager;
    if (!box->stored.record) /* the successor has them */
        return;
    if (box->stop_reason == STOP_DELETE || (never_ran(box) && box->stop_reason == STOP_QUIETLY)) {
        manager_discard(manager, &box->stored, box->backend);
    } else {
        store_mark_used(&box->stored);
        store_release(&box->stored);
    }
}

void sandbox_on_destroyed(void *ctx)
{
    struct sandbox *box = ctx;
    manager_remove(box);
    meter_stop(box);
    put_away_files(box);
    if (box->successor)
        launch_start(box->successor);

    sandbox_hold(box);
    box->stopped = true;
    while (!LIST_EMPTY(&box->stop_watchers)) {
        struct stop_watcher *watcher = LIST_FIRST(&box->stop_watchers);
        LIST_REMOVE(watcher, link);
        watcher->stopped(watcher);
    }
    sandbox_release(box);
}

static void tell_attachments(struct sandbox *box)
{
    while (!LIST_EMPTY(&box->attachments)) {
        struct attachment *attachment = LIST_FIRST(&box->attachments);
        void (*stopping)(struct attachment *, const struct error *) = attachment->stopping;
        sandbox_detach(attachment);
        stopping(attachment, &box->farewell);
    }
}

static void destroy(struct sandbox *box)
{
    if (!box->agent)
        return;
    uv_timer_stop(&box->timer);
    tell_attachments(box);
    stow_close(box);
    agent_free(box->agent, &box->farewell);
    box->agent = NULL;
    job_forget_all(box);
    if (box->instance)
        box->driver->destroy(box->instance, sandbox_on_destroyed, box);
}

static void on_grace_over(uv_timer_t *timer)
{
    destroy(container_of(timer, struct sandbox, timer));
}

static void record_stop(struct sandbox *box, enum stop_reason reason, const char *cause)
{
    static const char *const events[] = { [STOP_QUIETLY] = "stopped",
                                          [STOP_LIFETIME] = "expired",
                                          [STOP_KILL] = "killed",
                                          [STOP_DELETE] = "deleted" };
    if (json_get_flag(box->record, "temporary")) /* half-made, or never meant to last */
        reason = STOP_DELETE;
    box->manager->running -= box->stop_reason == STOP_NONE;
    box->stop_reason = reason;
    if (reason == STOP_DELETE)
        store_drop_name(&box->manager->store, box->id, box->stored.record);
    sandbox_log(box, events[reason], cause);
    note_ending(box->record, reason);
    meter_save(box); /* its owner may look, or the server be killed, before its processes go */
}

void sandbox_stop_at_once(struct sandbox *box, const struct error *why)
{
    if (box->stop_reason == STOP_NONE) {
        record_stop(box, STOP_QUIETLY, why->message);
        box->farewell = *why;
    }
    destroy(box);
}

void sandbox_condemn(struct sandbox *box, const char *what, struct error *err)
{
    struct error why;
    error_set(
        &why, ERR_INTERNAL,
        "The sandbox was ended, as its agent %s. Its files are kept, and the next call starts "
        "it again.",
        what);
    if (err)
        *err = why;
    log_line("%s: %s", box->id, why.message);
    sandbox_stop_at_once(box, &why);
}

static void set_farewell(struct sandbox *box)
{
    if (box->stop_reason == STOP_DELETE)
        error_set(&box->farewell, ERR_EXPIRED, "Sandbox '%s' was killed, and its files deleted.",
                  sandbox_label(box));
    else if (sandbox_check_not_ended(box->record, box->id, &box->farewell) == 0)
        error_set(&box->farewell, ERR_UNAVAILABLE,
                  "The sandbox was stopped, as the server is closing. Its files are kept.");
}

static void hang_up(struct sandbox *box)
{
    if (box->agent && agent_hang_up(box->agent))
        uv_timer_start(&box->timer, on_grace_over, STOP_GRACE_MS, 0);
    else
        destroy(box);
}

static void stop(struct sandbox *box, enum stop_reason reason, const struct error *why)
{
    bool was_running = box->stop_reason == STOP_NONE;
    const char *quiet_cause = box->manager->closing ? "the server closed" : "idle";
    record_stop(box, reason, why ? why->message : reason == STOP_QUIETLY ? quiet_cause : NULL);
    if (why)
        box->farewell = *why;
    else
        set_farewell(box);
    if (!was_running)
        return;
    tell_attachments(box);
    if (box->stop_reason != STOP_DELETE && stow_for_last_time(box, hang_up))
        uv_timer_start(&box->timer, on_grace_over, STOW_TIMEOUT_MS, 0);
    else
        hang_up(box);
}

void sandbox_stop(struct sandbox *box, enum stop_reason reason, struct stop_watcher *watcher)
{
    if (watcher)
        LIST_INSERT_HEAD(&box->stop_watchers, watcher, link);
    if (reason > box->stop_reason)
        stop(box, reason, NULL);
}

void sandbox_stop_for(struct sandbox *box, const struct error *why)
{
    stop(box, STOP_QUIETLY, why);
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
    if (box->holds == 0 && !box->stow && box->stop_reason == STOP_NONE)
        sandbox_suspend_if_paused(box);
    free_if_unused(box);
}

/* Starting */

struct request *sandbox_request(struct sandbox *box, const struct request_spec *spec)
{
    struct agent *agent = box->stop_reason == STOP_NONE ? box->agent : NULL;
    return request_start(box->manager->loop, agent, &box->farewell, spec);
}

static void on_set_up(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct sandbox *box = ctx;
    json_t *languages = json_object_get(reply, "languages");
    if (err) {
        sandbox_stop_at_once(box, err);
    } else if (!json_is_array(languages)) {
        sandbox_condemn(box, "named no languages", NULL);
    } else {
        json_decref(box->languages);
        box->languages = json_incref(languages);
    }
    box->egress.is_transparent = json_get_flag(reply, "transparent");
    if (!err)
        launch_spec_take_setup(&box->spec, reply);

    box->setting_up--;
    if (box->backend->capabilities.files == FILES_IN_INSTANCE && !box->stow)
        stow_open(box);
    admission_advance(box);
    sandbox_release(box);
}

static void set_up(struct sandbox *box)
{
    json_auto_t *provision = provision_for(box);
    struct buffer body = { 0 };
    json_append_dump(&body, provision);
    json_t *args = provision_settings(box);
    box->setting_up++;
    sandbox_hold(box);
    sandbox_request(box, &(struct request_spec){ .op = "setup",
                                                 .args = args,
                                                 .body = &body,
                                                 .timeout_ms = REQUEST_TIMEOUT_MS,
                                                 .done = on_set_up,
                                                 .ctx = box });
}

static void on_visited(struct sandbox *box)
{
    if (!ports_are_published(box))
        return;
    sandbox_wake(box);
    sandbox_note_activity(box);
}

/* It comes during the stop, after the record was saved. */
static void on_left_empty(struct sandbox *box)
{
    json_set_flag(box->record, "left_empty", true);
    box->meter.is_unsaved = true;
}

static void on_lease_expired(struct sandbox *box)
{
    struct error why;
    error_set(&why, ERR_UNAVAILABLE,
              "The sandbox expired, as it heard nothing from the server for too long: the server "
              "was suspended or cut off. A call starts it again.");
    if (box->stop_reason == STOP_NONE)
        json_set_string(box->record, "stopped_for", why.message);
    agent_expect_end(box->agent, &why);
}

static bool on_agent_event(void *box, const json_t *event)
{
    const char *kind = json_get_string(event, "event", "");
    if (streq(kind, "denied"))
        egress_on_denied(box, event);
    else if (streq(kind, "usage"))
        meter_on_event(box, event);
    else if (streq(kind, "activity"))
        idle_on_activity(box, event);
    else if (streq(kind, "visited"))
        on_visited(box);
    else if (streq(kind, "left_empty"))
        on_left_empty(box);
    else if (streq(kind, "lease_expired"))
        on_lease_expired(box);
    else
        return job_on_event(box, event);
    return true;
}

static void on_agent_opened(void *box, struct channel *channel, const json_t *header)
{
    outlet_accept(box, channel, header);
}

static void on_agent_lost(void *ctx, const struct error *why)
{
    struct sandbox *box = ctx;
    if (box->stop_reason == STOP_NONE)
        log_line("%s: %s", box->id, why->message);
    sandbox_stop_at_once(box, why);
}

static void begin_service(struct sandbox *box)
{
    sandbox_log(box, box->is_new ? "created" : "started", NULL);
    meter_start(box);
}

static struct sandbox *sandbox_new(struct manager *manager, const struct backend *backend,
                                   struct stored *stored, enum origin origin, struct choice choice)
{
    static const struct agent_events events = { on_agent_event, on_agent_opened, on_agent_lost };

    struct sandbox *box = xmalloc(sizeof *box);
    *box = (struct sandbox){ .manager = manager,
                             .backend = backend,
                             .choice = choice,
                             .record = json_incref(stored->record),
                             .stored = *stored,
                             .is_new = origin != ORIGIN_STORE,
                             .is_spare = origin == ORIGIN_POOL,
                             .was_spare = origin == ORIGIN_POOL,
                             .started_ms = uv_now(manager->loop) };
    stored->record = NULL;
    memcpy(box->id, box->stored.id, sizeof box->id);
    TAILQ_INIT(&box->jobs);
    TAILQ_INIT(&box->admission.waiting);
    manager_add(box);
    uv_timer_init(manager->loop, &box->timer);
    box->agent = agent_new(manager->loop, &events, box);
    egress_init(box);
    launch_plan(box);
    box->filling = origin == ORIGIN_STORE && backend->capabilities.files == FILES_IN_INSTANCE;
    set_up(box);
    if (!box->is_spare)
        begin_service(box);
    return box;
}

struct sandbox *sandbox_start(struct manager *manager, const struct backend *backend,
                              struct stored *stored, enum origin origin, struct choice *choice)
{
    struct sandbox *box = sandbox_new(manager, backend, stored, origin, *choice);
    choice->passed_over = NULL;
    launch_start(box);
    return box;
}

int sandbox_adopt(struct sandbox *spare, json_t *record, struct error *err)
{
    launch_describe(spare, record);
    if (store_adopt(&spare->manager->store, &spare->stored, record, err) < 0) {
        sandbox_stop(spare, STOP_DELETE, NULL);
        return -1;
    }
    spare->is_spare = false;
    spare->started_ms = spare->marked_used_ms = now_ms(spare);
    sandbox_note_activity(spare);
    begin_service(spare);
    if (json_object_size(json_object_get(record, "env")) > 0)
        set_up(spare);
    return 0;
}

struct sandbox *sandbox_start_after(struct sandbox *stopping)
{
    struct sandbox *box = sandbox_new(stopping->manager, stopping->backend, &stopping->stored,
                                      never_ran(stopping) ? ORIGIN_NEW : ORIGIN_STORE,
                                      (struct choice){ .named = stopping->backend, .tried = ~0U });
    stopping->successor = box;
    return box;
}
