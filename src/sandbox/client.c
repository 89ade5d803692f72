#include "sandbox/client.h"

#include "sandbox/project.h"
#include "sandbox/start.h"
#include "store/last_default.h"
#include "store/removed.h"

#define MAX_USED_IDS 256
#define MAX_IDS_LISTED 8

void client_clear(struct client *client)
{
    json_decref(client->used_ids);
    free(client->earlier_default);
}

bool client_owns(const struct client *client, const struct sandbox *box)
{
    return metadata_is_owned_by(sandbox_metadata(box), client->principal);
}

bool client_has_others(const struct client *client, const struct sandbox *box)
{
    if (*client->default_id && !streq(client->default_id, sandbox_id(box)))
        return true;
    for (struct sandbox *other = sandbox_first(client->manager); other; other = sandbox_next(other))
        if (other != box && sandbox_is_live(other) && client_owns(client, other))
            return true;
    return false;
}

/* Takes NULL, and returns `box`. */
static struct sandbox *note_used(struct client *client, struct sandbox *box)
{
    if (!box || !client->directory || json_object_get(client->used_ids, sandbox_id(box)))
        return box;
    client->used_ids = client->used_ids ?: json_object();
    if (json_object_size(client->used_ids) == MAX_USED_IDS)
        json_drop_oldest(client->used_ids);
    json_set_flag(client->used_ids, sandbox_id(box), true);
    return box;
}

struct sandbox *client_create(struct client *client, struct sandbox_metadata *settings,
                              struct error *err)
{
    return note_used(client, manager_create(client->manager, client->principal, settings, err));
}

static bool was_removed(const struct client *client, const char *id_or_name)
{
    return removed_has(&client->manager->store, client->principal, id_or_name);
}

struct sandbox *client_resume(struct client *client, const char *id_or_name, bool revive,
                              struct error *err)
{
    struct sandbox *box =
        manager_resume(client->manager, client->principal, id_or_name, revive, err);
    if (!box && err->code == ERR_NOT_FOUND && was_removed(client, id_or_name))
        error_set(err, ERR_NOT_FOUND,
                  "The user deleted sandbox '%s', with its files. create_sandbox makes a new one.",
                  id_or_name);
    return note_used(client, box);
}

/* The metadata of a sandbox that a call would reach or start again. NULL if the sandbox has ended,
 * was deleted, or never started. */
static struct sandbox_metadata *metadata_if_usable(const struct client *client, const char *id)
{
    const struct sandbox *box = manager_find(client->manager, client->principal, id);
    if (box) {
        bool is_usable = sandbox_is_live(box) ||
                         (sandbox_stop_reason(box) == STOP_RESUMABLE && sandbox_was_set_up(box));
        return is_usable ? metadata_ref(sandbox_metadata(box)) : NULL;
    }
    uint64_t used_ms;
    struct error err;
    auto_metadata struct sandbox_metadata *stored =
        store_peek(&client->manager->store, id, &used_ms, &err);
    return stored && stored->ended == ENDED_NOT ? metadata_ref(stored) : NULL;
}

void client_offer_default(struct client *client, const struct sandbox *box, bool is_explicit)
{
    auto_metadata struct sandbox_metadata *current =
        *client->default_id ? metadata_if_usable(client, client->default_id) : NULL;
    if (!client->directory || current)
        return;
    memcpy(client->default_id, sandbox_id(box), ID_SIZE);
    client->default_is_explicit = is_explicit;

    char *earlier = last_default_replace(&client->manager->store, client->principal,
                                         client->directory, sandbox_id(box));
    if (!client->had_default && sandbox_is_new(box))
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
        auto_metadata struct sandbox_metadata *metadata = metadata_if_usable(client, id);
        if (!metadata) {
            json_object_del(client->used_ids, id);
            continue;
        }
        if (++count > MAX_IDS_LISTED) {
            append_to_list(&list, "and more in list_sandboxes");
            break;
        }
        append_to_list(&list, id);
        if (metadata->name)
            buffer_printf(&list, " (%s)", metadata->name);
    }
    if (count < 2)
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was done: there are several sandboxes, and some may belong to other "
                "conversations. Pass yours as sandbox_id: %s.",
                list.data);
}

static struct sandbox *create_default(struct client *client, struct error *err)
{
    auto_project_grant struct project_grant project = { 0 };
    struct error why = { 0 };
    auto_metadata struct sandbox_metadata *settings = metadata_new();
    settings->is_temporary = project_choose_default(client->manager, &project, &why);
    struct sandbox *box = client_create(client, settings, err);
    if (!box)
        return NULL;
    client_offer_default(client, box, false);
    project_note_missing(box, &why);
    if (project.path) {
        sandbox_begin_filling(box);
        project_fill(box, &project, false);
    }
    return box;
}

struct sandbox *client_default(struct client *client, bool may_create, struct error *err)
{
    if (*client->default_id) {
        if (check_default_is_unambiguous(client, err) < 0)
            return NULL;
        struct sandbox *box = client_resume(client, client->default_id, false, err);
        if (box || (err->code != ERR_NOT_FOUND && err->code != ERR_EXPIRED))
            return box;
        bool must_report = err->code == ERR_EXPIRED || was_removed(client, client->default_id);
        *client->default_id = '\0';
        if (must_report) /* once, so that its files are not lost silently */
            return NULL;
    }
    if (!may_create) {
        fail_without_default(err);
        return NULL;
    }
    return create_default(client, err);
}

struct sandbox_metadata *client_peek(struct client *client, const char *id_or_name,
                                     char id[static ID_SIZE])
{
    const struct store *store = &client->manager->store;
    struct error err;
    if ((!id_or_name && check_default_is_unambiguous(client, &err) < 0) ||
        store_resolve(store, client->principal, id_or_name ?: client->default_id, id, &err) < 0)
        return NULL;
    const struct sandbox *box = manager_find(client->manager, client->principal, id);
    return box ? metadata_ref(sandbox_metadata(box))
               : store_peek(store, id, &(uint64_t){ 0 }, &err);
}

int client_kill(struct client *client, const char *id_or_name, bool delete_files,
                struct kill_result *result, struct error *err)
{
    if (!id_or_name && !*client->default_id)
        return fail_without_default(err);
    if (!id_or_name && check_default_is_unambiguous(client, err) < 0)
        return -1;
    int outcome = manager_kill(client->manager, client->principal, id_or_name ?: client->default_id,
                               delete_files, result, err);
    if (outcome < 0 && err->code != ERR_EXPIRED)
        return -1;
    json_object_del(client->used_ids, result->id);
    if (streq(client->default_id, result->id))
        *client->default_id = '\0';
    return outcome;
}
