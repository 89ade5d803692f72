#include "sandbox/start.h"

#include "egress/proxy_conn.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/job.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/core/tunnel.h"
#include "sandbox/files/file_sync.h"
#include "sandbox/files/saved_system.h"
#include "sandbox/guest_env.h"
#include "sandbox/hosts.h"
#include "sandbox/launch.h"
#include "sandbox/snapshot_fill.h"
#include "sandbox/usage/disk_quota.h"
#include "sandbox/usage/meter.h"

/* Set-up */

static void report_lost_packages(struct sandbox *box, const char *names)
{
    if (!*names || box->packages_notice)
        return;
    const char *cause = box->notices.from_backend ?: "Packages that were installed here are gone.";
    box->notices.from_backend = box->packages_notice =
        xasprintf("%s To get them back, run: sudo apt-get install -y%s", cause, names);
}

static void set_up(struct sandbox *box);

static void on_set_up(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct sandbox *box = ctx;
    struct guest_setup setup;
    if (err) {
        sandbox_abort(box, err);
    } else if (json_get_flag(reply, "has_saved_system") && !box->has_restored_system) {
        saved_system_restore(box, set_up);
    } else if (!guest_setup_decode(reply, &setup)) {
        sandbox_kill_for_violation(box, "named no languages", NULL);
    } else {
        box->languages = setup.languages;
        box->egress.is_transparent = setup.is_transparent;
        box->notices.has_saved_variables = setup.has_saved_variables;
        report_lost_packages(box, setup.lost_packages);
        launch_spec_take_setup(&box->spec, reply);
        sandbox_transition(box, SANDBOX_EVENT_SET_UP);
    }
    file_sync_open(box, set_up);
    call_gate_end_delay(&box->gate);
    sandbox_release(box);
}

static void set_up(struct sandbox *box)
{
    json_auto_t *environment = guest_env_body(box);
    struct buffer body = { 0 };
    json_append_dump(&body, environment);
    call_gate_delay(&box->gate);
    sandbox_hold(box);
    sandbox_request(box, &(struct request_spec){ .op = "setup",
                                                 .args = guest_env_arguments(box),
                                                 .body = &body,
                                                 .timeout_ms = REQUEST_TIMEOUT_MS,
                                                 .done = on_set_up,
                                                 .ctx = box });
}

/* Events from the guest agent */

static void on_visited(struct sandbox *box)
{
    if (box->public_ports == 0)
        return;
    sandbox_wake(box);
    sandbox_note_activity(box);
}

static void on_lease_expired(struct sandbox *box)
{
    static const struct error why = {
        ERR_UNAVAILABLE, "The sandbox expired, as it heard nothing from the server for too long: "
                         "the server was suspended or cut off. A call starts it again."
    };
    if (sandbox_is_live(box))
        metadata_set(&box->metadata->stopped_for, why.message);
    guest_client_expect_end(box->guest, &why);
}

static bool on_guest_event(void *ctx, const struct guest_event *event)
{
    struct sandbox *box = ctx;
    switch (event->kind) {
    case GUEST_JOB_BEGAN:
        return job_on_began(box, event->job);
    case GUEST_JOB_ENDED:
        job_on_ended(box, event->job);
        break;
    case GUEST_DENIED:
        egress_on_denied(&box->egress, event->denied.host, event->denied.port,
                         event->denied.omitted);
        break;
    case GUEST_USAGE:
        meter_on_usage(box, event->usage.cpu_ms, event->usage.peak_kib);
        break;
    case GUEST_ACTIVITY:
        idle_on_activity(box, event->quiet_ms);
        break;
    case GUEST_VISITED:
        on_visited(box);
        break;
    case GUEST_LEFT_EMPTY: /* this comes during the stop, after the metadata was saved */
        box->metadata->left_empty = true;
        box->meter.is_unsaved = true;
        break;
    case GUEST_SYSTEM_WANTED:
        sandbox_prepare_system(box);
        break;
    case GUEST_SYSTEM_WRITABLE:
        sandbox_note_writable_system(box);
        break;
    case GUEST_SAVING_VARIABLES:
        sandbox_extend_stop(box);
        break;
    case GUEST_START_IMAGE_WANTED:
        box->manager->start_images.missed(box);
        break;
    case GUEST_LEASE_EXPIRED:
        on_lease_expired(box);
        break;
    }
    return true;
}

static void on_guest_channel(void *ctx, struct channel *channel, const json_t *header)
{
    proxy_conn_accept(sandbox_egress(ctx), channel, header);
}

static void on_guest_lost(void *ctx, const struct error *why)
{
    struct sandbox *box = ctx;
    if (sandbox_is_live(box))
        log_line("%s: %s", box->id, why->message);
    sandbox_abort(box, why);
}

/* What the egress proxy needs from its sandbox */

static struct sandbox *owner_of(struct egress *egress)
{
    return container_of(egress, struct sandbox, egress);
}

static void flush_for_egress(struct egress *egress)
{
    sandbox_flush(owner_of(egress));
}

static size_t send_for_egress(struct egress *egress, struct channel *channel, int from, size_t most)
{
    return guest_client_send_zero_copy(owner_of(egress)->guest, channel, from, most);
}

static void connect_inside(struct egress *egress, int fd, const struct endpoint *endpoint)
{
    json_t *args = json_pack("{s:s, s:i}", "host", endpoint->host, "port", endpoint->port);
    tunnel_open(
        owner_of(egress),
        &(struct tunnel_spec){ .op = "connect", .args = args, .fd = fd, .is_internal = true });
}

static void on_bytes_out(struct egress *egress, size_t length)
{
    meter_count_bytes_out(owner_of(egress), length);
}

/* Nobody knows which process made the attempt, so every running job gets the failure. */
static void on_egress_failure(struct egress *egress, const struct egress_failure *failure)
{
    const struct sandbox *box = owner_of(egress);
    const struct job *job;
    size_t count = 0;
    TAILQ_FOREACH (job, &box->jobs, link)
        if (job->began && count++ < EGRESS_MAX_LISTS / 2)
            egress_add_failure(egress, job->id, failure);
    if (box->browser)
        egress_add_failure(egress, EGRESS_BROWSER, failure);
}

static void open_egress(struct sandbox *box)
{
    static const struct egress_events events = { .flush = flush_for_egress,
                                                 .send_zero_copy = send_for_egress,
                                                 .connect_inside = connect_inside,
                                                 .bytes_out = on_bytes_out,
                                                 .failed = on_egress_failure };
    struct manager *manager = box->manager;
    egress_init(&box->egress,
                &(struct egress_owner){ .events = &events,
                                        .loop = manager->loop,
                                        .policy = manager->options.policy,
                                        .trust = manager->trust,
                                        .audit = &manager->audit,
                                        .id = box->id,
                                        .metadata = box->metadata,
                                        .principal_grants = manager->principal_grants });
}

/* Starting */

static void destroy(struct sandbox *box)
{
    file_sync_close(box);
    snapshot_fill_forget_fork(box);
    launch_destroy(box);
}

static void clear(struct sandbox *box)
{
    egress_clear(&box->egress);
    timeline_writer_close(&box->timeline);
    free(box->packages_notice);
    free(box->system_notice);
    launch_clear(box);
}

static void begin_service(struct sandbox *box)
{
    sandbox_log(box, box->is_new ? "created" : "started", NULL);
    box->metadata->last_server = box->manager->store.server;
    meter_start(box);
    disk_quota_apply(box);
}

static struct sandbox *prepare(struct manager *manager, const struct backend *backend,
                               struct sandbox_dir *dir, enum origin origin,
                               struct backend_choice choice)
{
    static const struct guest_client_events events = { on_guest_event, on_guest_channel,
                                                       on_guest_lost };
    static const struct stop_steps stop_steps = { meter_save, file_sync_final, destroy, clear };

    struct sandbox *box = sandbox_new(manager, dir);
    box->stop_steps = &stop_steps;
    box->backend = backend;
    box->choice = choice;
    box->is_new = origin != ORIGIN_STORE;
    box->was_warm = origin == ORIGIN_POOL;
    box->is_warm = box->was_warm || origin == ORIGIN_INTERNAL;
    box->guest = guest_client_new(manager->loop, &events, box);
    open_egress(box);
    launch_plan(box);
    file_sync_prepare(box);
    set_up(box);
    if (!box->is_warm)
        begin_service(box);
    return box;
}

struct sandbox *sandbox_prepare(struct manager *manager, const struct backend *backend,
                                struct sandbox_dir *dir, enum origin origin,
                                struct backend_choice *choice)
{
    struct sandbox *box = prepare(manager, backend, dir, origin, *choice);
    choice->skipped = NULL;
    return box;
}

struct sandbox *sandbox_start(struct manager *manager, const struct backend *backend,
                              struct sandbox_dir *dir, enum origin origin,
                              struct backend_choice *choice)
{
    struct sandbox *box = sandbox_prepare(manager, backend, dir, origin, choice);
    launch_start(box);
    return box;
}

static void on_internal_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    box->manager->internal_count--;
}

struct sandbox *sandbox_start_internal(struct manager *manager, const struct backend *backend,
                                       struct sandbox_dir *dir)
{
    struct backend_choice no_fallback = { .named = backend, .tried = ~0U };
    struct sandbox *box = sandbox_start(manager, backend, dir, ORIGIN_INTERNAL, &no_fallback);
    manager->internal_count++;
    sandbox_add_hook(box, HOOK_STOPPING, &box->internal_stopping, on_internal_stopping);
    return box;
}

struct sandbox *sandbox_start_after(struct sandbox *stopping)
{
    enum origin origin = sandbox_never_ran(stopping) ? ORIGIN_NEW : ORIGIN_STORE;
    struct backend_choice no_fallback = { .named = stopping->backend, .tried = ~0U };
    stopping->successor =
        prepare(stopping->manager, stopping->backend, &stopping->dir, origin, no_fallback);
    return stopping->successor;
}

int sandbox_claim(struct sandbox *warm, struct sandbox_metadata *metadata, struct error *err)
{
    launch_update_metadata(warm, metadata);
    if (store_assign(&warm->dir, metadata, err) < 0) {
        sandbox_stop(warm, STOP_DELETE);
        return -1;
    }
    metadata_unref(warm->metadata);
    warm->egress.owner.metadata = warm->metadata = metadata_ref(metadata);
    warm->is_warm = false;
    warm->started_ms = warm->marked_used_ms = sandbox_now_ms(warm);
    sandbox_note_activity(warm);
    begin_service(warm);
    if (json_object_get(warm->manager->principal_grants, metadata->principal))
        hosts_update(warm);
    if (json_object_size(metadata->env) > 0 || metadata->e2b)
        set_up(warm);
    return 0;
}

void sandbox_begin_filling(struct sandbox *box)
{
    call_gate_lock_now(&box->gate);
}

void sandbox_end_filling(struct sandbox *box, const struct error *err)
{
    struct error failure;
    if (!err && sandbox_is_live(box)) {
        box->metadata->is_temporary = false;
        err = store_save(&box->dir, &failure) < 0 ? &failure : NULL;
    }
    if (err && sandbox_is_live(box)) {
        sandbox_stop(box, STOP_DELETE);
        box->stop_error = *err;
    }
    sandbox_unlock(box);
}
