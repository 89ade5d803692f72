#include "backends/hosted/gc.h"

#include "backends/common/labels.h"
#include "base/memory.h"
#include "base/text.h"

#define MAX_PAGES 1000

int machines_remove(struct caller *caller, const char *id)
{
    for (unsigned failures = 0; caller->provider->remove(caller, id) < 0;)
        if (!caller_wait_to_retry(caller, &failures))
            return caller->trouble == TROUBLE_GONE ? 0 : -1;
    return 0;
}

/* What is removed does not hang on the provider's having understood the filter. */
void machines_note_found(json_t *found, const char *owner, const char *id, const json_t *labels)
{
    if (caller_takes_id(id) && streq(json_get_string(labels, LABEL_OWNER, ""), owner))
        json_set_string(found, id, json_get_string(labels, LABEL_SANDBOX, ""));
}

/* Each one's sandbox, by the machine's id. */
static json_t *list_machines(struct caller *caller, const char *owner)
{
    json_auto_t *found = json_object();
    auto_buffer struct buffer next = { 0 };
    for (unsigned failures = 0, pages = 0; pages < MAX_PAGES; pages++) {
        if (caller->provider->list_page(caller, owner, found, &next) == 0) {
            if (next.length == 0)
                break;
        } else if (!caller_wait_to_retry(caller, &failures)) {
            return NULL;
        }
    }
    return json_incref(found);
}

int machines_remove_twins(struct caller *caller, const struct rental *rental)
{
    json_auto_t *found = list_machines(caller, json_get_string(rental->labels, LABEL_OWNER, ""));
    const char *id;
    json_t *sandbox;
    json_object_foreach (found, id, sandbox)
        if (streq(json_string_value(sandbox), rental->spec->id) && !streq(id, rental->id) &&
            machines_remove(caller, id) < 0)
            return -1;
    return found ? 0 : -1;
}

size_t machines_tidy(const struct gc_context *gc_context)
{
    auto_free char *owner = labels_owner(gc_context->host, gc_context->backend->name, false);
    if (!owner)
        return 0;
    auto_caller struct caller caller;
    struct timeout timeout = { gc_context->host->timeout_ms, gc_context->cancelled };
    json_auto_t *found =
        caller_open(&caller, gc_context->backend->variant, gc_context->host, timeout) < 0
            ? NULL
            : list_machines(&caller, owner);
    bool has_failed = !found;
    size_t count = 0;
    const char *id;
    json_t *sandbox;
    json_object_foreach (found, id, sandbox)
        if (!has_failed &&
            gc_context->status_of(gc_context, json_string_value(sandbox)) != STATUS_RUNNING) {
            has_failed = machines_remove(&caller, id) < 0;
            count += !has_failed;
        }
    if (has_failed && !timeout_is_cancelled(timeout))
        log_line("Cannot look for the remains of sandboxes. %s", caller.err.message);
    return count;
}
