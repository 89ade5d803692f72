#include "sandbox/core/sandbox_private.h"

#include "base/hash.h"

/* How long other calls may be held up while a call that wants the lock waits for copies to end. */
#define LOCK_TIMEOUT_MS 30000

static struct sandbox_bucket *bucket_of(struct manager *manager, const char *id)
{
    return &manager->by_id[hash_bytes(id, strlen(id)) % MANAGER_BUCKETS];
}

struct sandbox *sandbox_new(struct manager *manager, struct sandbox_dir *dir)
{
    struct sandbox *box = xmalloc(sizeof *box);
    *box = (struct sandbox){ .manager = manager,
                             .metadata = metadata_ref(dir->metadata),
                             .dir = *dir,
                             .state = SANDBOX_LAUNCHING,
                             .reached = SANDBOX_LAUNCHING,
                             .started_ms = uv_now(manager->loop) };
    dir->metadata = NULL;
    memcpy(box->id, dir->id, sizeof box->id);
    TAILQ_INIT(&box->jobs);
    call_gate_init(&box->gate, manager->loop, LOCK_TIMEOUT_MS);
    uv_timer_init(manager->loop, &box->timer);

    struct sandbox_bucket *bucket = bucket_of(manager, box->id);
    TAILQ_INSERT_HEAD(&manager->sandboxes, box, link);
    LIST_INSERT_HEAD(bucket, box, bucket_link);
    manager->live_count++;
    return box;
}

void sandbox_unlist(struct sandbox *box)
{
    TAILQ_REMOVE(&box->manager->sandboxes, box, link);
    LIST_REMOVE(box, bucket_link);
}

static void on_timer_closed(uv_handle_t *handle)
{
    struct sandbox *box = container_of((uv_timer_t *)handle, struct sandbox, timer);
    box->stop_steps->clear(box);
    metadata_unref(box->metadata);
    free(box->notices.restored_snapshot);
    free(box->notices.no_project);
    json_decref(box->notices.attached_project);
    free(box);
}

void sandbox_free(struct sandbox *box)
{
    uv_close((uv_handle_t *)&box->timer, on_timer_closed);
}

struct sandbox *sandbox_find(struct manager *manager, const char *id)
{
    struct sandbox *box;
    LIST_FOREACH (box, bucket_of(manager, id), bucket_link)
        if (streq(box->id, id))
            break;
    return box;
}

struct sandbox *sandbox_first(const struct manager *manager)
{
    return TAILQ_FIRST(&manager->sandboxes);
}

struct sandbox *sandbox_next(const struct sandbox *box)
{
    return TAILQ_NEXT(box, link);
}

/* Identity and settings */

const char *sandbox_id(const struct sandbox *box)
{
    return box->id;
}

const char *sandbox_label(const struct sandbox *box)
{
    return box->metadata->name ?: box->id;
}

struct manager *sandbox_manager(const struct sandbox *box)
{
    return box->manager;
}

const struct backend *sandbox_backend(const struct sandbox *box)
{
    return box->backend;
}

const struct launch_spec *sandbox_spec(const struct sandbox *box)
{
    return &box->spec;
}

const json_t *sandbox_dropped_mounts(const struct sandbox *box)
{
    return box->dropped_mounts;
}

const json_t *sandbox_skipped_backends(const struct sandbox *box)
{
    return box->choice.skipped;
}

const struct guest_languages *sandbox_languages(const struct sandbox *box)
{
    return &box->languages;
}

struct sandbox_metadata *sandbox_metadata(const struct sandbox *box)
{
    return box->metadata;
}

void sandbox_save_metadata(struct sandbox *box)
{
    if (box->dir.metadata && box->stop_reason != STOP_DELETE)
        store_save_or_log(&box->dir);
}

const struct sandbox_dir *sandbox_dir(const struct sandbox *box)
{
    return &box->dir;
}

struct egress *sandbox_egress(struct sandbox *box)
{
    return &box->egress;
}

struct browser *sandbox_browser(const struct sandbox *box)
{
    return box->browser;
}

void sandbox_set_browser(struct sandbox *box, struct browser *browser)
{
    box->browser = browser;
}

bool sandbox_can_be_queried(const struct sandbox *box)
{
    bool may_be_suspended = box->state == SANDBOX_PAUSED && box->backend->suspend;
    return sandbox_is_live(box) && sandbox_was_set_up(box) && !may_be_suspended;
}

struct timeline_writer *sandbox_timeline(struct sandbox *box)
{
    return &box->timeline;
}

void sandbox_log(const struct sandbox *box, const char *event, const char *reason)
{
    audit_event(&box->manager->audit, box->id, box->metadata, event, reason);
}

/* State */

bool sandbox_transition(struct sandbox *box, enum sandbox_event event)
{
    enum sandbox_state before = box->state;
    box->state = sandbox_state_after(before, event);
    /* A guest that answers during the stop may still have run calls, and so have files to keep. */
    if (event == SANDBOX_EVENT_LAUNCHED || event == SANDBOX_EVENT_SET_UP)
        box->reached = sandbox_state_after(box->reached, event);
    if (sandbox_state_is_live(before) && !sandbox_state_is_live(box->state)) {
        box->manager->live_count--;
        box->gate.refusal = &box->stop_error;
    }
    return box->state != before;
}

enum sandbox_state sandbox_state(const struct sandbox *box)
{
    return box->state;
}

bool sandbox_is_live(const struct sandbox *box)
{
    return sandbox_state_is_live(box->state);
}

bool sandbox_is_new(const struct sandbox *box)
{
    return box->is_new;
}

enum stop_reason sandbox_stop_reason(const struct sandbox *box)
{
    return box->stop_reason;
}

const struct error *sandbox_stop_error(const struct sandbox *box)
{
    return sandbox_is_live(box) ? NULL : &box->stop_error;
}

bool sandbox_was_launched(const struct sandbox *box)
{
    return box->reached >= SANDBOX_PROVISIONING;
}

bool sandbox_was_set_up(const struct sandbox *box)
{
    return box->reached >= SANDBOX_RUNNING;
}

struct sandbox_notices *sandbox_notices(struct sandbox *box)
{
    return &box->notices;
}

/* Hooks */

void sandbox_add_hook(struct sandbox *box, enum sandbox_hook_kind kind, struct sandbox_hook *hook,
                      sandbox_hook_cb *run)
{
    hook->run = run;
    LIST_INSERT_HEAD(&box->hooks[kind], hook, link);
}

void sandbox_remove_hook(struct sandbox_hook *hook)
{
    if (hook->run)
        LIST_REMOVE(hook, link);
    hook->run = NULL;
}

void sandbox_run_hooks(struct sandbox *box, enum sandbox_hook_kind kind)
{
    while (!LIST_EMPTY(&box->hooks[kind])) {
        struct sandbox_hook *hook = LIST_FIRST(&box->hooks[kind]);
        sandbox_hook_cb *run = hook->run;
        sandbox_remove_hook(hook);
        run(hook, box);
    }
}

void sandbox_report_progress(struct sandbox *box, const char *line)
{
    struct sandbox_hook *hook;
    box->progress = line;
    LIST_FOREACH (hook, &box->hooks[HOOK_PROGRESS], link)
        hook->run(hook, box);
    box->progress = NULL;
}

const char *sandbox_progress(const struct sandbox *box)
{
    return box->progress;
}

/* Talking to the guest agent */

struct request *sandbox_request(struct sandbox *box, const struct request_spec *spec)
{
    struct guest_client *guest = sandbox_is_live(box) ? box->guest : NULL;
    return request_start(box->manager->loop, guest, &box->stop_error, spec);
}

bool sandbox_has_request(const struct sandbox *box, const char *op)
{
    return box->guest && guest_client_has_request(box->guest, op);
}

void sandbox_send_event(struct sandbox *box, json_t *event)
{
    if (box->guest)
        guest_client_send_event(box->guest, event);
    else
        json_decref(event);
}

struct channel *sandbox_open_channel(struct sandbox *box, const char *op, json_t *args,
                                     struct error *err)
{
    if (sandbox_is_live(box))
        return guest_client_open_channel(box->guest, op, args, err);
    *err = box->stop_error;
    return NULL;
}

void sandbox_flush(struct sandbox *box)
{
    if (box->guest)
        guest_client_flush(box->guest);
}

/* Waiting for a turn */

void sandbox_when_ready(struct sandbox *box, ready_cb *ready, void *ctx)
{
    call_gate_wait(&box->gate, ready, ctx);
}

bool sandbox_has_queue(const struct sandbox *box)
{
    /* A request that is queued behind the set-up would overtake saved_system_restore. */
    bool may_restore_system = !box->is_new && !box->backend->make_writable && box->gate.delays > 0;
    return may_restore_system || call_gate_has_queue(&box->gate);
}

void sandbox_lock(struct sandbox *box, ready_cb *ready, void *ctx)
{
    call_gate_lock(&box->gate, ready, ctx);
}

void sandbox_cancel_lock(struct sandbox *box, const void *ctx)
{
    call_gate_cancel_lock(&box->gate, ctx);
}

void sandbox_delay_calls(struct sandbox *box)
{
    call_gate_hold(&box->gate);
}

void sandbox_end_delay(struct sandbox *box)
{
    call_gate_end_hold(&box->gate);
}

void sandbox_unlock(struct sandbox *box)
{
    call_gate_unlock(&box->gate);
}
