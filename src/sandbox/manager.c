#include "sandbox/manager.h"

#include <time.h>

#include "backends/common/mounts/protection.h"
#include "base/hash.h"
#include "egress/proxy/ca.h"
#include "sandbox/files/mounts.h"
#include "sandbox/orphans.h"
#include "store/last_default.h"

#define MAX_USED_IDS 256
#define MAX_IDS_LISTED 8

/* A brief command may not know of the servers' retention time. */
static void open_audit(struct manager *manager)
{
    const struct manager_options *options = &manager->options;
    struct retention retention = options->retention;
    if (options->is_brief)
        retention.ms = KEEP_FOR_EVER;
    audit_init(&manager->audit, manager->loop, &manager->store,
               &(struct audit_options){ options->audit_level, retention, options->redactor,
                                        options->is_brief });
    if (quotas_are_daily(manager))
        audit_watch_usage(&manager->audit);
    else if (options->policy->hosts.count > 0)
        audit_prepare(&manager->audit);
}

static size_t tidy(struct gc *gc)
{
    const struct manager *manager = container_of(gc, struct manager, gc);
    size_t count = 0;
    for (size_t i = 0; i < manager->options.offers.count; i++)
        count += orphans_remove(gc, manager->options.offers.list[i].backend, &manager->host);
    return count + protection_remove_leftovers(manager->host.state_dir);
}

int manager_open(struct manager *manager, uv_loop_t *loop, const struct manager_options *options,
                 struct error *err)
{
    *manager = (struct manager){ .loop = loop, .options = *options };
    TAILQ_INIT(&manager->sandboxes);
    if (store_open(&manager->store, options->state_dir, err) < 0)
        return -1;
    manager->host = options->host;
    manager->host.state_dir = manager->store.path;
    manager->host.max_lifetime_ms = options->max_lifetime_ms;
    if (mounts_check_operators(manager, err) < 0 ||
        !(manager->trust = ca_store_new(options->policy, err))) {
        store_close(&manager->store);
        return -1;
    }
    gc_init(&manager->gc, loop, &manager->store, options->retention, tidy, &manager->audit);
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
    pool_close(&manager->pool);
    gc_close(&manager->gc);
    audit_wind_down(&manager->audit);
    meters_close(manager);
    struct sandbox *box;
    TAILQ_FOREACH (box, &manager->sandboxes, link)
        sandbox_stop(box, STOP_QUIETLY, NULL);
    record_sync_close(&manager->record_sync);
}

void manager_free(struct manager *manager)
{
    audit_close(&manager->audit);
    quotas_clear(manager);
    ca_store_free(manager->trust);
    store_close(&manager->store);
}

static struct bucket *bucket_of(struct manager *manager, const char *id)
{
    return &manager->by_id[hash_bytes(id, strlen(id)) % MANAGER_BUCKETS];
}

void manager_add(struct sandbox *box)
{
    struct bucket *bucket = bucket_of(box->manager, box->id);
    TAILQ_INSERT_HEAD(&box->manager->sandboxes, box, link);
    LIST_INSERT_HEAD(bucket, box, bucket_link);
    box->manager->running++;
}

void manager_remove(struct sandbox *box)
{
    TAILQ_REMOVE(&box->manager->sandboxes, box, link);
    LIST_REMOVE(box, bucket_link);
}

bool manager_owns(const struct client *client, const struct sandbox *box)
{
    return streq(json_get_string(box->record, "principal", ""), client->principal);
}

struct sandbox *manager_find(const struct client *client, const char *id)
{
    struct sandbox *box;
    LIST_FOREACH (box, bucket_of(client->manager, id), bucket_link)
        if (streq(box->id, id))
            return manager_owns(client, box) ? box : NULL;
    return NULL;
}

bool manager_has_others(const struct client *client, const struct sandbox *box)
{
    if (!streq(client->default_id, box->id) && *client->default_id)
        return true;
    const struct sandbox *other;
    TAILQ_FOREACH (other, &client->manager->sandboxes, link)
        if (other != box && other->stop_reason == STOP_NONE && manager_owns(client, other))
            return true;
    return false;
}

void manager_discard(struct manager *manager, struct stored *stored, const struct backend *backend)
{
    store_discard(&manager->store, stored);
    if (backend && backend->capabilities.files == FILES_IN_ENGINE)
        gc_tidy(&manager->gc);
    gc_empty_trash(&manager->gc);
}

static const struct backend *backend_of(const struct stored *stored)
{
    return backend_find(json_get_string(stored->record, "backend", ""));
}

static int check_can_start(const struct client *client, struct error *err)
{
    const struct manager *manager = client->manager;
    size_t live = manager->running - manager->pool.count;
    if (manager->closing)
        return fail(err, ERR_UNAVAILABLE, "The server is closing.");
    if (live >= manager->options.max_sandboxes)
        return fail(err, ERR_LIMIT,
                    "%zu sandboxes are running, which is the server's --max-sandboxes. Kill one "
                    "from list_sandboxes first.",
                    live);
    return quota_admit_sandbox(client, err);
}

/* Takes NULL, and returns `box`. */
static struct sandbox *note_used(struct client *client, struct sandbox *box)
{
    if (!box || !client->directory)
        return box;
    client->used_ids = client->used_ids ?: json_object();
    if (json_object_size(client->used_ids) == MAX_USED_IDS)
        json_object_del(client->used_ids, json_object_iter_key(json_object_iter(client->used_ids)));
    json_set_flag(client->used_ids, box->id, true);
    return box;
}

void manager_forget_client(struct client *client)
{
    json_decref(client->used_ids);
    free(client->earlier_default);
}

static struct sandbox *create(struct client *client, json_t *settings, struct error *err)
{
    struct manager *manager = client->manager;
    __attribute__((cleanup(choice_clear))) struct choice choice = { 0 };
    const char *named = json_get_string(settings, "backend", NULL);
    if ((named && !(choice.named = choice_allowed(manager, named, err))) ||
        check_can_start(client, err) < 0)
        return NULL;
    json_object_del(settings, "backend");
    json_auto_t *record = json_pack("{s:s, s:I, s:{}}", "principal", client->principal,
                                    "created_at", (json_int_t)time(NULL), "env");
    json_object_update(record, settings);
    retention_store(&manager->options.retention, record);

    struct sandbox *spare = pool_take(&manager->pool, settings, choice.named);
    if (spare)
        return sandbox_adopt(spare, record, err) < 0 ? NULL : spare;

    const struct backend *backend = choice_next(&choice, manager, record, err);
    if (!backend)
        return NULL;
    json_set_string(record, "backend", backend->name);
    struct stored stored;
    if (store_create(&manager->store, record, &stored, err) < 0)
        return NULL;
    return sandbox_start(manager, backend, &stored, ORIGIN_NEW, &choice);
}

struct sandbox *manager_create(struct client *client, json_t *settings, struct error *err)
{
    return note_used(client, create(client, settings, err));
}

/* It stays on the back end that has its files. */
static int check_can_resume(const struct client *client, struct stored *stored, bool revive,
                            struct error *err)
{
    const char *made_on = json_get_string(stored->record, "backend", "");
    if (!revive && sandbox_check_not_ended(stored->record, stored->id, err) < 0)
        return -1;
    if (!offers_find(&client->manager->options.offers, backend_of(stored)))
        return fail(err, ERR_UNAVAILABLE,
                    "That sandbox was made on the back end '%s', which this server does not offer. "
                    "Create another, or have the operator start sandpit with --backend %s.",
                    made_on, made_on);
    if (!choice_allowed(client->manager, made_on, err) || check_can_start(client, err) < 0 ||
        backend_of(stored)->probe(backend_of(stored), err) < 0)
        return -1;
    if (!backend_of(stored)->capabilities.mounts &&
        json_array_size(client->manager->options.policy->mounts) > 0)
        return fail(
            err, ERR_UNAVAILABLE,
            "That sandbox is on %s, which cannot have this server's --mount. Create another.",
            made_on);
    const struct manager_options *options = &client->manager->options;
    bool is_changed = !options->is_brief && retention_store(&options->retention, stored->record);
    if (is_changed || json_object_get(stored->record, "ended"))
        sandbox_record_ending(stored, STOP_NONE);
    return 0;
}

static struct sandbox *start_again(struct client *client, const char *id, struct sandbox *stopping,
                                   bool revive, struct error *err)
{
    struct manager *manager = client->manager;
    if (stopping)
        return check_can_resume(client, &stopping->stored, revive, err) < 0
                   ? NULL
                   : sandbox_start_after(stopping);

    __attribute__((cleanup(store_release))) struct stored stored = { 0 };
    if (store_claim(&manager->store, client->principal, id, &stored, err) < 0)
        return NULL;
    if (json_get_flag(stored.record, "temporary")) { /* its server died during the clone */
        store_fail_not_found(json_get_string(stored.record, "name", id), err);
        manager_discard(manager, &stored, backend_of(&stored));
        return NULL;
    }
    if (check_can_resume(client, &stored, revive, err) < 0)
        return NULL;
    return sandbox_start(manager, backend_of(&stored), &stored, ORIGIN_STORE,
                         &(struct choice){ 0 });
}

/* Sets `box` to NULL if the sandbox is only in the store, or nowhere. */
static int look_up(const struct client *client, const char *id_or_name, char id[static ID_SIZE],
                   struct sandbox **box, struct error *err)
{
    if (store_resolve(&client->manager->store, client->principal, id_or_name, id, err) < 0)
        return -1;
    *box = manager_find(client, id);
    return *box && (*box)->stop_reason == STOP_DELETE ? store_fail_not_found(id_or_name, err) : 0;
}

struct sandbox *manager_resume(struct client *client, const char *id_or_name, bool revive,
                               struct error *err)
{
    char id[ID_SIZE];
    struct sandbox *box;
    if (look_up(client, id_or_name, id, &box, err) < 0)
        return NULL;
    if (box && box->stop_reason == STOP_NONE)
        return box;

    box = start_again(client, id, box, revive, err);
    if (box)
        box->restarted = !box->is_new;
    return note_used(client, box);
}

/* The record of a sandbox that a call would reach or start again. NULL for one that has ended, was
 * deleted, or never started. */
static json_t *record_if_live(const struct client *client, const char *id)
{
    const struct sandbox *box = manager_find(client, id);
    if (box) {
        bool is_live =
            box->stop_reason == STOP_NONE || (box->stop_reason == STOP_QUIETLY && box->languages);
        return is_live ? json_incref(box->record) : NULL;
    }
    uint64_t used_ms;
    struct error err;
    json_auto_t *record = store_peek(&client->manager->store, id, &used_ms, &err);
    return json_object_get(record, "ended") ? NULL : json_incref(record);
}

void manager_offer_default(struct client *client, const struct sandbox *box, bool is_explicit)
{
    json_auto_t *current = *client->default_id ? record_if_live(client, client->default_id) : NULL;
    if (!client->directory || current)
        return;
    memcpy(client->default_id, box->id, sizeof box->id);
    client->default_is_explicit = is_explicit;

    char *earlier =
        defaults_succeed(&client->manager->store, client->principal, client->directory, box->id);
    if (!client->had_default && box->is_new)
        client->earlier_default = earlier;
    else
        free(earlier);
    client->had_default = true;
}

static int fail_without_default(struct error *err)
{
    return fail(err, ERR_NOT_FOUND,
                "There is no default sandbox at present. Pass a sandbox_id from list_sandboxes.");
}

/* Conversations may share a server. If one of them made the default with create_sandbox, a call
 * without an id may come from another that has forgotten to pass its own. */
static int check_default_is_unambiguous(struct client *client, struct error *err)
{
    if (!client->default_is_explicit || json_object_size(client->used_ids) < 2)
        return 0;
    auto_buffer struct buffer list = { 0 };
    size_t count = 0;
    const char *id;
    json_t *unused;
    void *next;
    json_object_foreach_safe(client->used_ids, next, id, unused)
    {
        json_auto_t *record = record_if_live(client, id);
        if (!record) {
            json_object_del(client->used_ids, id);
            continue;
        }
        if (++count > MAX_IDS_LISTED) {
            append_to_list(&list, "and more in list_sandboxes");
            break;
        }
        append_to_list(&list, id);
        if (json_get_string(record, "name", NULL))
            buffer_printf(&list, " (%s)", json_get_string(record, "name", NULL));
    }
    if (count < 2)
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was done: there are several sandboxes, and some may belong to other "
                "conversations. Pass yours as sandbox_id: %s.",
                list.data);
}

struct sandbox *manager_default(struct client *client, bool may_create, struct error *err)
{
    if (*client->default_id) {
        if (check_default_is_unambiguous(client, err) < 0)
            return NULL;
        struct sandbox *box = manager_resume(client, client->default_id, false, err);
        if (box || (err->code != ERR_NOT_FOUND && err->code != ERR_EXPIRED))
            return box;
        *client->default_id = '\0';
        if (err->code == ERR_EXPIRED) /* said once, so that its files are not lost in silence */
            return NULL;
    }
    if (!may_create) {
        fail_without_default(err);
        return NULL;
    }

    json_auto_t *settings = json_object();
    struct sandbox *box = manager_create(client, settings, err);
    if (box)
        manager_offer_default(client, box, false);
    return box;
}

/* A damaged record names no owner, so a team member must give the sandbox's name as proof. */
static bool delete_if_damaged(struct client *client, const char *id, bool is_by_name)
{
    struct manager *manager = client->manager;
    if (!(is_by_name || streq(client->principal, LOCAL_PRINCIPAL)) ||
        !store_discard_damaged(&manager->store, client->principal, id))
        return false;
    json_auto_t *record = json_pack("{s:s}", "principal", client->principal);
    audit_event(&manager->audit, id, record, "deleted", "its record was damaged");
    gc_tidy(&manager->gc);
    gc_empty_trash(&manager->gc);
    return true;
}

static int kill_stored(struct client *client, bool delete_files, struct kill_result *result,
                       struct error *err)
{
    struct manager *manager = client->manager;
    const char *id = result->id;
    __attribute__((cleanup(store_release))) struct stored stored = { 0 };
    if (store_claim(&manager->store, client->principal, id, &stored, err) < 0)
        return -1;
    if (delete_files) {
        audit_event(&manager->audit, id, stored.record, "deleted", NULL);
        manager_discard(manager, &stored, backend_of(&stored));
        return 0;
    }
    if (sandbox_check_not_ended(stored.record, id, err) < 0)
        return -1;
    sandbox_record_ending(&stored, STOP_KILL);
    audit_event(&manager->audit, id, stored.record, "killed", NULL);
    result->retention_ms = retention_of(&manager->options.retention, stored.record);
    return 0;
}

int manager_kill(struct client *client, const char *id_or_name, bool delete_files,
                 struct stop_watcher *watcher, struct kill_result *result, struct error *err)
{
    struct sandbox *box;
    if (!id_or_name && !*client->default_id)
        return fail_without_default(err);
    if (!id_or_name && check_default_is_unambiguous(client, err) < 0)
        return -1;
    id_or_name = id_or_name ?: client->default_id;
    if (look_up(client, id_or_name, result->id, &box, err) < 0)
        return -1;

    int outcome = 1;
    if (box) {
        sandbox_stop(box, delete_files ? STOP_DELETE : STOP_KILL, watcher);
        result->retention_ms = retention_of(&client->manager->options.retention, box->record);
    } else if (delete_files &&
               delete_if_damaged(client, result->id, !streq(id_or_name, result->id))) {
        outcome = 0;
    } else {
        outcome = kill_stored(client, delete_files, result, err);
    }
    if (outcome < 0 && err->code != ERR_EXPIRED)
        return -1;
    json_object_del(client->used_ids, result->id);
    if (streq(client->default_id, result->id))
        *client->default_id = '\0';
    return outcome;
}
