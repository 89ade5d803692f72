#include "backends/hosted/gc.h"

#include "backends/common/labels.h"
#include "base/memory.h"
#include "base/text.h"

#define MAX_PAGES 1000

int hosted_gc_remove(struct api_client *client, const char *id)
{
    for (unsigned failures = 0; client->provider->remove(client, id) < 0;)
        if (!api_client_wait_to_retry(client, &failures))
            return client->error_kind == API_GONE ? 0 : -1;
    return 0;
}

/* Checks the owner again, so that nothing is removed because a provider ignored the filter. */
void hosted_gc_add_found(json_t *found, const char *owner, const char *id, const json_t *labels)
{
    if (api_id_is_valid(id) && streq(json_get_string(labels, LABEL_OWNER, ""), owner))
        json_set_string(found, id, json_get_string(labels, LABEL_SANDBOX, ""));
}

/* Returns an object that maps machine ids to sandbox ids, or NULL on failure. */
static json_t *list_machines(struct api_client *client, const char *owner)
{
    json_auto_t *found = json_object();
    auto_buffer struct buffer next = { 0 };
    for (unsigned failures = 0, pages = 0; pages < MAX_PAGES; pages++) {
        if (client->provider->list_page(client, owner, found, &next) == 0) {
            if (next.length == 0)
                break;
        } else if (!api_client_wait_to_retry(client, &failures)) {
            return NULL;
        }
    }
    return json_incref(found);
}

int hosted_gc_remove_duplicates(struct api_client *client, const struct machine *machine)
{
    json_auto_t *found = list_machines(client, json_get_string(machine->labels, LABEL_OWNER, ""));
    const char *id;
    json_t *sandbox;
    json_object_foreach (found, id, sandbox)
        if (streq(json_string_value(sandbox), machine->spec->id) && !streq(id, machine->id) &&
            hosted_gc_remove(client, id) < 0)
            return -1;
    return found ? 0 : -1;
}

size_t hosted_gc(const struct gc_context *gc_context)
{
    auto_free char *owner = labels_owner(gc_context->host, gc_context->backend->name, false);
    if (!owner)
        return 0;
    auto_api_client struct api_client client;
    struct timeout timeout = { gc_context->host->timeout_ms, gc_context->cancelled };
    json_auto_t *found =
        api_client_open(&client, gc_context->backend->variant, gc_context->host, timeout) < 0
            ? NULL
            : list_machines(&client, owner);
    bool has_failed = !found;
    size_t count = 0;
    const char *id;
    json_t *sandbox;
    json_object_foreach (found, id, sandbox)
        if (!has_failed &&
            gc_context->status_of(gc_context, json_string_value(sandbox)) != STATUS_RUNNING) {
            has_failed = hosted_gc_remove(&client, id) < 0;
            if (!has_failed)
                count++;
        }
    if (has_failed && !timeout_is_cancelled(timeout))
        log_line("Cannot look for orphaned sandboxes. %s", client.err.message);
    return count;
}
