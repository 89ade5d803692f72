#include "sandbox/registry.h"

#include <time.h>

#include "backends/mounts/protection.h"
#include "base/hash.h"
#include "proxy/trust.h"
#include "sandbox/mounts.h"
#include "sandbox/strays.h"
#include "store/defaults.h"

#define MAX_USED_IDS 256
#define MAX_IDS_LISTED 8

/* A brief command may not know of the servers' retention time. */
static void open_audit(struct registry *registry)
{
    const struct registry_options *options = &registry->options;
    struct retention retention = options->retention;
    if (options->is_brief)
        retention.ms = KEEP_FOR_EVER;
    audit_init(&registry->audit, registry->loop, &registry->store,
               &(struct audit_options){ options->audit_level, retention, options->redactor,
                                        options->is_brief });
    if (quotas_are_daily(registry))
        audit_watch_usage(&registry->audit);
    else if (options->policy->hosts.count > 0)
        audit_prepare(&registry->audit);
}

static size_t tidy(struct janitor *janitor)
{
    const struct registry *registry = container_of(janitor, struct registry, janitor);
    size_t count = 0;
    for (size_t i = 0; i < registry->options.offers.count; i++)
        count += strays_remove(janitor, registry->options.offers.list[i].backend, &registry->host);
    return count + protection_remove_leftovers(registry->host.state_dir);
}

int registry_open(struct registry *registry, uv_loop_t *loop,
                  const struct registry_options *options, struct error *err)
{
    *registry = (struct registry){ .loop = loop, .options = *options };
    TAILQ_INIT(&registry->sandboxes);
    if (store_open(&registry->store, options->state_dir, err) < 0)
        return -1;
    registry->host = options->host;
    registry->host.state_dir = registry->store.path;
    registry->host.max_lifetime_ms = options->max_lifetime_ms;
    if (mounts_check_operators(registry, err) < 0 ||
        !(registry->trust = trust_new(options->policy, err))) {
        store_close(&registry->store);
        return -1;
    }
    janitor_init(&registry->janitor, loop, &registry->store, options->retention, tidy,
                 &registry->audit);
    record_sync_start(&registry->record_sync, loop, &registry->store);
    open_audit(registry);
    meters_open(registry);
    return 0;
}

void registry_close(struct registry *registry)
{
    if (registry->closing)
        return;
    registry->closing = true;
    pool_close(&registry->pool);
    janitor_close(&registry->janitor);
    audit_wind_down(&registry->audit);
    meters_close(registry);
    struct sandbox *box;
    TAILQ_FOREACH (box, &registry->sandboxes, link)
        sandbox_stop(box, STOP_QUIETLY, NULL);
    record_sync_close(&registry->record_sync);
}

void registry_free(struct registry *registry)
{
    audit_close(&registry->audit);
    quotas_clear(registry);
    trust_free(registry->trust);
    store_close(&registry->store);
}

static struct bucket *bucket_of(struct registry *registry, const char *id)
{
    return &registry->by_id[hash_bytes(id, strlen(id)) % REGISTRY_BUCKETS];
}

void registry_add(struct sandbox *box)
{
    struct bucket *bucket = bucket_of(box->registry, box->id);
    TAILQ_INSERT_HEAD(&box->registry->sandboxes, box, link);
    LIST_INSERT_HEAD(bucket, box, bucket_link);
    box->registry->running++;
}

void registry_remove(struct sandbox *box)
{
    TAILQ_REMOVE(&box->registry->sandboxes, box, link);
    LIST_REMOVE(box, bucket_link);
}

bool registry_owns(const struct client *client, const struct sandbox *box)
{
    return streq(json_get_string(box->record, "principal", ""), client->principal);
}

struct sandbox *registry_find(const struct client *client, const char *id)
{
    struct sandbox *box;
    LIST_FOREACH (box, bucket_of(client->registry, id), bucket_link)
        if (streq(box->id, id))
            return registry_owns(client, box) ? box : NULL;
    return NULL;
}

bool registry_has_others(const struct client *client, const struct sandbox *box)
{
    if (!streq(client->default_id, box->id) && *client->default_id)
        return true;
    const struct sandbox *other;
    TAILQ_FOREACH (other, &client->registry->sandboxes, link)
        if (other != box && other->stop_reason == STOP_NONE && registry_owns(client, other))
            return true;
    return false;
}

void registry_discard(struct registry *registry, struct stored *stored,
                      const struct backend *backend)
{
    store_discard(&registry->store, stored);
    if (backend && backend->capabilities.files == FILES_IN_ENGINE)
        janitor_tidy(&registry->janitor);
    janitor_empty_trash(&registry->janitor);
}

static const struct backend *backend_of(const struct stored *stored)
{
    return backend_find(json_get_string(stored->record, "backend", ""));
}

static int check_can_start(const struct client *client, struct error *err)
{
    const struct registry *registry = client->registry;
    size_t live = registry->running - registry->pool.count;
    if (registry->closing)
        return fail(err, ERR_UNAVAILABLE, "The server is closing.");
    if (live >= registry->options.max_sandboxes)
        return fail(err, ERR_LIMIT,
                    "%zu sandboxes are running, which is the server's --max-sandboxes. Kill one "
                    "from list_sandboxes first.",
                    live);
    return quota_admit_sandbox(client, err);
}

/* Takes NULL, and returns `box`. */
static struct sandbox *note_used(struct client *client, struct sandbox *box)
{
    if (!box || !client->folder)
        return box;
    client->used_ids = client->used_ids ?: json_object();
    if (json_object_size(client->used_ids) == MAX_USED_IDS)
        json_object_del(client->used_ids, json_object_iter_key(json_object_iter(client->used_ids)));
    json_set_flag(client->used_ids, box->id, true);
    return box;
}

void registry_forget_client(struct client *client)
{
    json_decref(client->used_ids);
    free(client->earlier_default);
}

static struct sandbox *create(struct client *client, json_t *settings, struct error *err)
{
    struct registry *registry = client->registry;
    __attribute__((cleanup(choice_clear))) struct choice choice = { 0 };
    const char *named = json_get_string(settings, "backend", NULL);
    if ((named && !(choice.named = choice_allowed(registry, named, err))) ||
        check_can_start(client, err) < 0)
        return NULL;
    json_object_del(settings, "backend");
    json_auto_t *record = json_pack("{s:s, s:I, s:{}}", "principal", client->principal,
                                    "created_at", (json_int_t)time(NULL), "env");
    json_object_update(record, settings);
    retention_store(&registry->options.retention, record);

    struct sandbox *spare = pool_take(&registry->pool, settings, choice.named);
    if (spare)
        return sandbox_adopt(spare, record, err) < 0 ? NULL : spare;

    const struct backend *backend = choice_next(&choice, registry, record, err);
    if (!backend)
        return NULL;
    json_set_string(record, "backend", backend->name);
    struct stored stored;
    if (store_create(&registry->store, record, &stored, err) < 0)
        return NULL;
    return sandbox_start(registry, backend, &stored, ORIGIN_NEW, &choice);
}

struct sandbox *registry_create(struct client *client, json_t *settings, struct error *err)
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
    if (!offers_find(&client->registry->options.offers, backend_of(stored)))
        return fail(err, ERR_UNAVAILABLE,
                    "That sandbox was made on the back end '%s', which this server does not offer. "
                    "Create another, or have the operator start sandpit with --backend %s.",
                    made_on, made_on);
    if (!choice_allowed(client->registry, made_on, err) || check_can_start(client, err) < 0 ||
        backend_of(stored)->probe(backend_of(stored), err) < 0)
        return -1;
    if (!backend_of(stored)->capabilities.mounts &&
        json_array_size(client->registry->options.policy->mounts) > 0)
        return fail(
            err, ERR_UNAVAILABLE,
            "That sandbox is on %s, which cannot have this server's --mount. Create another.",
            made_on);
    const struct registry_options *options = &client->registry->options;
    bool is_changed = !options->is_brief && retention_store(&options->retention, stored->record);
    if (is_changed || json_object_get(stored->record, "ended"))
        sandbox_record_ending(stored, STOP_NONE);
    return 0;
}

static struct sandbox *start_again(struct client *client, const char *id, struct sandbox *stopping,
                                   bool revive, struct error *err)
{
    struct registry *registry = client->registry;
    if (stopping)
        return check_can_resume(client, &stopping->stored, revive, err) < 0
                   ? NULL
                   : sandbox_start_after(stopping);

    __attribute__((cleanup(store_release))) struct stored stored = { 0 };
    if (store_claim(&registry->store, client->principal, id, &stored, err) < 0)
        return NULL;
    if (json_get_flag(stored.record, "temporary")) { /* its server died during the clone */
        store_fail_not_found(json_get_string(stored.record, "name", id), err);
        registry_discard(registry, &stored, backend_of(&stored));
        return NULL;
    }
    if (check_can_resume(client, &stored, revive, err) < 0)
        return NULL;
    return sandbox_start(registry, backend_of(&stored), &stored, ORIGIN_STORE,
                         &(struct choice){ 0 });
}

/* Sets `box` to NULL if the sandbox is only in the store, or nowhere. */
static int look_up(const struct client *client, const char *id_or_name, char id[static ID_SIZE],
                   struct sandbox **box, struct error *err)
{
    if (store_resolve(&client->registry->store, client->principal, id_or_name, id, err) < 0)
        return -1;
    *box = registry_find(client, id);
    return *box && (*box)->stop_reason == STOP_DELETE ? store_fail_not_found(id_or_name, err) : 0;
}

struct sandbox *registry_resume(struct client *client, const char *id_or_name, bool revive,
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
    const struct sandbox *box = registry_find(client, id);
    if (box) {
        bool is_live =
            box->stop_reason == STOP_NONE || (box->stop_reason == STOP_QUIETLY && box->languages);
        return is_live ? json_incref(box->record) : NULL;
    }
    uint64_t used_ms;
    struct error err;
    json_auto_t *record = store_peek(&client->registry->store, id, &used_ms, &err);
    return json_object_get(record, "ended") ? NULL : json_incref(record);
}

void registry_offer_default(struct client *client, const struct sandbox *box, bool is_explicit)
{
    json_auto_t *current = *client->default_id ? record_if_live(client, client->default_id) : NULL;
    if (!client->folder || current)
        return;
    memcpy(client->default_id, box->id, sizeof box->id);
    client->default_is_explicit = is_explicit;

    char *earlier =
        defaults_succeed(&client->registry->store, client->principal, client->folder, box->id);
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

struct sandbox *registry_default(struct client *client, bool may_create, struct error *err)
{
    if (*client->default_id) {
        if (check_default_is_unambiguous(client, err) < 0)
            return NULL;
        struct sandbox *box = registry_resume(client, client->default_id, false, err);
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
    struct sandbox *box = registry_create(client, settings, err);
    if (box)
        registry_offer_default(client, box, false);
    return box;
}

/* A damaged record names no owner, so a team member must give the sandbox's name as proof. */
static bool delete_if_damaged(struct client *client, const char *id, bool is_by_name)
{
    struct registry *registry = client->registry;
    if (!(is_by_name || streq(client->principal, LOCAL_PRINCIPAL)) ||
        !store_discard_damaged(&registry->store, client->principal, id))
        return false;
    json_auto_t *record = json_pack("{s:s}", "principal", client->principal);
    audit_event(&registry->audit, id, record, "deleted", "its record was damaged");
    janitor_tidy(&registry->janitor);
    janitor_empty_trash(&registry->janitor);
    return true;
}

static int kill_stored(struct client *client, bool delete_files, struct kill_result *result,
                       struct error *err)
{
    struct registry *registry = client->registry;
    const char *id = result->id;
    __attribute__((cleanup(store_release))) struct stored stored = { 0 };
    if (store_claim(&registry->store, client->principal, id, &stored, err) < 0)
        return -1;
    if (delete_files) {
        audit_event(&registry->audit, id, stored.record, "deleted", NULL);
        registry_discard(registry, &stored, backend_of(&stored));
        return 0;
    }
    if (sandbox_check_not_ended(stored.record, id, err) < 0)
        return -1;
    sandbox_record_ending(&stored, STOP_KILL);
    audit_event(&registry->audit, id, stored.record, "killed", NULL);
    result->retention_ms = retention_of(&registry->options.retention, stored.record);
    return 0;
}

int registry_kill(struct client *client, const char *id_or_name, bool delete_files,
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
        result->retention_ms = retention_of(&client->registry->options.retention, box->record);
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
