#include "sandbox/manager.h"

#include <time.h>

#include "backends/common/mounts/protection.h"
#include "egress/proxy/ca.h"
#include "os/fd.h"
#include "sandbox/backend_select.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/files/mounts.h"
#include "sandbox/hosts.h"
#include "sandbox/pool.h"
#include "sandbox/project_expiry.h"
#include "sandbox/start.h"
#include "sandbox/start_image_maker.h"
#include "sandbox/start_images.h"
#include "sandbox/usage/disk_quota.h"
#include "sandbox/usage/meter.h"
#include "sandbox/usage/quota.h"
#include "store/removed.h"

/* Garbage collection */

struct orphan_search {
    struct gc_context context;
    const struct store *store;
};

/* In doubt, a sandbox counts as running, so that nothing of it is removed. */
static enum sandbox_status status_of(const struct gc_context *context, const char *id)
{
    const struct store *store = container_of(context, struct orphan_search, context)->store;
    if (!id_is_valid(id, SANDBOX_ID_PREFIX) || store_is_locked(store, id))
        return STATUS_RUNNING;
    if (faccessat(store->sandboxes, id, F_OK, 0) == 0)
        return STATUS_STOPPED;
    return errno == ENOENT ? STATUS_GONE : STATUS_RUNNING;
}

size_t manager_remove_orphans(const struct gc *gc, const struct backend *backend,
                              const struct backend_options *host)
{
    struct orphan_search search = { { backend, host, &gc->cancelled, status_of }, gc->store };
    return backend->gc && !gc->cancelled ? backend->gc(&search.context) : 0;
}

static size_t remove_all_orphans(struct gc *gc)
{
    const struct manager *manager = container_of(gc, struct manager, gc);
    const struct enabled_backends *enabled = &manager->options.backends;
    size_t count = 0;
    for (size_t i = 0; i < enabled->count; i++)
        count += manager_remove_orphans(gc, enabled->list[i].backend, &manager->host);
    start_images_sweep(gc->store);
    return count + protection_remove_leftovers(manager->host.state_dir);
}

static void log_removal(struct gc *gc, const char *id, const struct sandbox_metadata *metadata,
                        const char *reason)
{
    audit_event(&container_of(gc, struct manager, gc)->audit, id, metadata, "removed", reason);
}

static void visit_projects(struct gc *gc)
{
    project_expiry_run(container_of(gc, struct manager, gc));
}

/* Opening and closing */

/* A command line may not know the servers' --retention, so it prunes nothing from the log. */
static void open_audit(struct manager *manager)
{
    const struct manager_options *options = &manager->options;
    struct retention retention = options->retention;
    if (options->is_brief)
        retention.ms = KEEP_FOR_EVER;
    audit_init(&manager->audit, manager->loop, &manager->store,
               &(struct audit_options){ options->audit_level, retention, options->redactor,
                                        options->is_brief });
    if (quotas_are_daily(manager) || options->may_reload)
        audit_watch_usage(&manager->audit);
    else if (options->policy->hosts.count > 0 || options->asks)
        audit_prepare(&manager->audit);
}

int manager_open(struct manager *manager, uv_loop_t *loop, const struct manager_options *options,
                 struct error *err)
{
    static const struct gc_events gc_events = { remove_all_orphans, log_removal, visit_projects };

    *manager = (struct manager){ .loop = loop, .options = *options };
    TAILQ_INIT(&manager->sandboxes);
    if (store_open(&manager->store, options->state_dir, err) < 0)
        return -1;
    manager->host = options->host;
    manager->host.state_dir = manager->store.path;
    manager->host.max_lifetime_ms = options->max_lifetime_ms;
    if (mounts_check_operator_flags(manager, err) < 0 ||
        !(manager->trust = ca_store_new(options->policy, err))) {
        store_close(&manager->store);
        return -1;
    }
    manager->principal_grants = json_object();
    manager->start_images =
        (struct start_images){ .missed = maker_note_miss, .tried = json_object() };
    gc_init(&manager->gc, loop, &manager->store, options->retention, &gc_events);
    record_sync_start(&manager->record_sync, loop, &manager->store);
    open_audit(manager);
    meters_open(manager);
    return 0;
}

void manager_close(struct manager *manager)
{
    if (manager->closing)
        return;
    manager->closing = true;
    pool_close(manager);
    gc_close(&manager->gc);
    audit_wind_down(&manager->audit);
    meters_close(manager);
    struct sandbox *box;
    TAILQ_FOREACH (box, &manager->sandboxes, link)
        sandbox_stop(box, STOP_RESUMABLE);
    record_sync_close(&manager->record_sync);
}

void manager_reload(struct manager *manager, const struct quotas *quotas,
                    const struct host_rules *hosts)
{
    policy_replace_hosts(manager->options.policy, hosts);
    manager->options.quotas = *quotas;
    hosts_update_all(manager);
    meters_check_quotas(manager);
    for (struct sandbox *box = sandbox_first(manager); box; box = sandbox_next(box))
        disk_quota_watch(box);
}

size_t manager_revoke(struct manager *manager, const char *principal)
{
    static const struct error why = {
        ERR_DENIED, "The sandbox was stopped, as the operator removed its owner's last token."
    };
    size_t count = 0;
    json_object_del(manager->principal_grants, principal);
    for (struct sandbox *box = sandbox_first(manager); box; box = sandbox_next(box)) {
        if (!sandbox_is_live(box) || !metadata_is_owned_by(box->metadata, principal))
            continue;
        metadata_set(&box->metadata->stopped_for, why.message);
        sandbox_stop_with_error(box, &why);
        count++;
    }
    return count;
}

size_t manager_count_jobs(const struct manager *manager)
{
    size_t count = 0;
    for (const struct sandbox *box = sandbox_first(manager); box; box = sandbox_next(box))
        if (sandbox_is_live(box) && box->state != SANDBOX_PAUSED)
            count += box->job_count;
    return count;
}

void manager_free(struct manager *manager)
{
    audit_close(&manager->audit);
    gc_clear(&manager->gc);
    quotas_clear(manager);
    disk_quotas_clear(manager);
    json_decref(manager->principal_grants);
    json_decref(manager->start_images.tried);
    ca_store_free(manager->trust);
    store_close(&manager->store);
}

/* Finding */

struct sandbox *manager_find(struct manager *manager, const char *principal, const char *id)
{
    struct sandbox *box = sandbox_find(manager, id);
    return box && metadata_is_owned_by(box->metadata, principal) ? box : NULL;
}

/* Sets `box` to NULL if the sandbox is only in the store, or nowhere. */
static int look_up(struct manager *manager, const char *principal, const char *id_or_name,
                   char id[static ID_SIZE], struct sandbox **box, struct error *err)
{
    if (store_resolve(&manager->store, principal, id_or_name, id, err) < 0)
        return -1;
    *box = manager_find(manager, principal, id);
    return *box && (*box)->stop_reason == STOP_DELETE ? store_fail_not_found(id_or_name, err) : 0;
}

static const struct backend *backend_of(const struct sandbox_dir *dir)
{
    return backend_find(dir->metadata->backend ?: "");
}

/* Creating */

static int check_can_start(const struct manager *manager, const char *principal, struct error *err)
{
    size_t live = manager_running_count(manager);
    if (manager->closing)
        return fail(err, ERR_UNAVAILABLE, "The server is closing.");
    if (live >= manager->options.max_sandboxes)
        return fail(err, ERR_LIMIT,
                    "%zu sandboxes are running, which is the server's --max-sandboxes. Kill one "
                    "from list_sandboxes first.",
                    live);
    return quota_admit_sandbox(manager, principal, err);
}

struct sandbox *manager_create(struct manager *manager, const char *principal,
                               struct sandbox_metadata *settings, struct error *err)
{
    auto_backend_choice struct backend_choice choice = { 0 };
    if (settings->backend &&
        !(choice.named = backend_select_named(manager, settings->backend, err)))
        return NULL;
    if (check_can_start(manager, principal, err) < 0 ||
        disk_quota_require(manager, principal, 0, err) < 0)
        return NULL;
    metadata_set(&settings->principal, principal);
    if (settings->name && removed_forget(&manager->store, principal, settings->name))
        metadata_add_user_action(settings, "The user deleted the earlier sandbox of this name, "
                                           "with its files.");
    settings->created_at = (uint64_t)time(NULL);
    retention_assign(&manager->options.retention, settings);

    struct sandbox *warm = pool_take(manager, settings, choice.named);
    if (warm)
        return sandbox_claim(warm, settings, err) < 0 ? NULL : warm;

    const struct backend *backend = backend_select_next(&choice, manager, settings, err);
    if (!backend)
        return NULL;
    metadata_set(&settings->backend, backend->name);
    struct sandbox_dir dir;
    if (store_create(&manager->store, settings, &dir, err) < 0)
        return NULL;
    struct sandbox *box = sandbox_prepare(manager, backend, &dir, ORIGIN_NEW, &choice);
    maker_launch_when_ready(box);
    return box;
}

/* Resuming */

enum resume_mode {
    RESUME_CALL,
    RESUME_REVIVE,
    RESUME_VISIT,
};

/* A sandbox stays on the backend that has its files. */
static int check_can_resume(const struct manager *manager, const struct sandbox_dir *dir,
                            bool revive, struct error *err)
{
    const char *name = dir->metadata->backend ?: "";
    const struct backend *backend = backend_of(dir);
    if (!revive && sandbox_check_not_ended(dir->metadata, dir->id, err) < 0)
        return -1;
    if (!enabled_backends_find(&manager->options.backends, backend))
        return fail(err, ERR_UNAVAILABLE,
                    "That sandbox was made on the backend '%s', which this server does not offer. "
                    "Create another, or have the operator start sandpit with --backend %s.",
                    name, name);
    if (!backend_select_named(manager, name, err) ||
        check_can_start(manager, dir->metadata->principal, err) < 0 ||
        backend->probe(backend, err) < 0)
        return -1;
    if (!backend->capabilities.mounts && json_array_size(manager->options.policy->mounts) > 0)
        return fail(
            err, ERR_UNAVAILABLE,
            "That sandbox is on %s, which cannot have this server's --mount. Create another.",
            name);
    return 0;
}

/* A sandbox that is used again is no longer about to expire. */
static void mark_resumed(const struct manager *manager, struct sandbox_dir *dir,
                         enum resume_mode mode)
{
    const struct manager_options *options = &manager->options;
    struct sandbox_metadata *metadata = dir->metadata;
    bool revives = mode != RESUME_VISIT && metadata->ended != ENDED_NOT;
    bool is_changed = mode != RESUME_VISIT && !options->is_brief &&
                      retention_assign(&options->retention, metadata);
    if (revives)
        metadata->ended = ENDED_NOT;
    if (is_changed || revives || metadata->patch_is_kept) {
        metadata->patch_is_kept = false;
        store_save_or_log(dir);
    }
}

static int prepare_to_resume(const struct manager *manager, struct sandbox_dir *dir,
                             enum resume_mode mode, struct error *err)
{
    if (check_can_resume(manager, dir, mode != RESUME_CALL, err) < 0)
        return -1;
    mark_resumed(manager, dir, mode);
    return 0;
}

static struct sandbox *start_from_store(struct manager *manager, const char *principal,
                                        const char *id, enum resume_mode mode, struct error *err)
{
    auto_sandbox_dir struct sandbox_dir dir = { 0 };
    if (store_claim(&manager->store, principal, id, &dir, err) < 0)
        return NULL;
    if (dir.metadata->is_temporary) { /* its server died while filling it */
        store_fail_not_found(dir.metadata->name ?: id, err);
        sandbox_discard_files(manager, &dir, backend_of(&dir));
        return NULL;
    }
    if (prepare_to_resume(manager, &dir, mode, err) < 0)
        return NULL;
    return sandbox_start(manager, backend_of(&dir), &dir, ORIGIN_STORE,
                         &(struct backend_choice){ 0 });
}

static struct sandbox *end_visit(struct sandbox *box, enum resume_mode mode, struct error *err)
{
    if (mode == RESUME_CALL && sandbox_check_not_ended(box->metadata, box->id, err) < 0)
        return NULL;
    mark_resumed(box->manager, &box->dir, mode);
    box->is_visited = mode == RESUME_VISIT && box->metadata->ended != ENDED_NOT;
    return box;
}

static struct sandbox *resume(struct manager *manager, const char *principal,
                              const char *id_or_name, enum resume_mode mode, struct error *err)
{
    char id[ID_SIZE];
    struct sandbox *box;
    if (look_up(manager, principal, id_or_name, id, &box, err) < 0)
        return NULL;
    if (box && sandbox_is_live(box))
        return box->is_visited ? end_visit(box, mode, err) : box;

    if (!box)
        box = start_from_store(manager, principal, id, mode, err);
    else if (prepare_to_resume(manager, &box->dir, mode, err) == 0)
        box = sandbox_start_after(box);
    else
        return NULL;
    if (box) {
        box->notices.restarted = !box->is_new;
        box->is_visited = mode == RESUME_VISIT;
    }
    return box;
}

struct sandbox *manager_resume(struct manager *manager, const char *principal,
                               const char *id_or_name, bool revive, struct error *err)
{
    return resume(manager, principal, id_or_name, revive ? RESUME_REVIVE : RESUME_CALL, err);
}

struct sandbox *manager_visit(struct manager *manager, const char *principal,
                              const char *id_or_name, struct error *err)
{
    return resume(manager, principal, id_or_name, RESUME_VISIT, err);
}

/* Killing */

/* A damaged record names no owner, so a team member must give the sandbox's name as proof. */
static bool delete_if_damaged(struct manager *manager, const char *principal, const char *id,
                              bool is_by_name)
{
    if (!(is_by_name || streq(principal, LOCAL_PRINCIPAL)) ||
        !store_discard_damaged(&manager->store, principal, id))
        return false;
    auto_metadata struct sandbox_metadata *metadata = metadata_new();
    metadata_set(&metadata->principal, principal);
    audit_event(&manager->audit, id, metadata, "deleted", "its record was damaged");
    gc_empty_trash_and_orphans(&manager->gc);
    return true;
}

static int kill_stored(struct manager *manager, const char *principal, bool delete_files,
                       struct kill_result *result, struct error *err)
{
    auto_sandbox_dir struct sandbox_dir dir = { 0 };
    if (store_claim(&manager->store, principal, result->id, &dir, err) < 0)
        return -1;
    if (delete_files) {
        audit_event(&manager->audit, dir.id, dir.metadata, "deleted", NULL);
        sandbox_discard_files(manager, &dir, backend_of(&dir));
        return 0;
    }
    if (sandbox_check_not_ended(dir.metadata, dir.id, err) < 0)
        return -1;
    dir.metadata->ended = ENDED_BY_KILL;
    store_save_or_log(&dir);
    audit_event(&manager->audit, dir.id, dir.metadata, "killed", NULL);
    result->retention_ms = retention_of(&manager->options.retention, dir.metadata);
    return 0;
}

int manager_kill(struct manager *manager, const char *principal, const char *id_or_name,
                 bool delete_files, struct kill_result *result, struct error *err)
{
    struct sandbox *box;
    *result = (struct kill_result){ 0 };
    if (look_up(manager, principal, id_or_name, result->id, &box, err) < 0)
        return -1;
    if (box) {
        sandbox_stop(box, delete_files ? STOP_DELETE : STOP_KILL);
        result->retention_ms = retention_of(&manager->options.retention, box->metadata);
        result->stopping = box;
        return 0;
    }
    bool is_by_name = !streq(id_or_name, result->id);
    if (delete_files && delete_if_damaged(manager, principal, result->id, is_by_name))
        return 0;
    return kill_stored(manager, principal, delete_files, result, err);
}
