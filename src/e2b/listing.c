/* Lists of sandboxes and snapshots, a page at a time. The token for the next page is the sort key
 * of the last item, so a change to the list between pages skips nothing. */
#include <inttypes.h>

#include "api/list.h"
#include "e2b/handlers.h"
#include "e2b/record.h"
#include "e2b/templates.h"

#define MAX_PAGE 100

struct item {
    char key[128];
    json_t *value;
};

static void add_item(struct buffer *items, uint64_t time, const char *id, json_t *value)
{
    struct item item = { .value = value };
    snprintf(item.key, sizeof item.key, "%020" PRIu64 "-%s", time, id);
    array_add(items, item);
}

static int compare_items(const void *a, const void *b, void *direction)
{
    return *(int *)direction > 0 ? strcmp(a, b) : strcmp(b, a);
}

/* Takes the items. */
static void reply_with_page(struct e2b_call *call, struct buffer *items)
{
    int direction = streq(e2b_query(call, "order") ?: "", "asc") ? 1 : -1;
    size_t limit = MIN(strtoul(e2b_query(call, "limit") ?: "", NULL, 10) ?: MAX_PAGE, MAX_PAGE);
    const char *after = e2b_query(call, "nextToken"), *last = NULL, *next = NULL;
    json_t *page = json_array();
    if (items->length > 0)
        qsort_r(items->data, array_count(items, struct item), sizeof(struct item), compare_items,
                &direction);
    array_each (struct item, item, items) {
        if (after && compare_items(item->key, after, &direction) <= 0) {
            json_decref(item->value);
        } else if (json_array_size(page) < limit) {
            json_array_append_new(page, item->value);
            last = item->key;
        } else {
            json_decref(item->value);
            next = last;
        }
    }
    e2b_reply(call, 200, page);
    if (next && call->request)
        httpd_add_header(call->request, "X-Next-Token", next);
    buffer_clear(items);
}

static bool has_labels(const struct sandbox_metadata *metadata, json_t *wanted)
{
    const char *name;
    json_t *value;
    json_object_foreach (wanted, name, value)
        if (!json_equal(value, json_object_get(metadata->labels, name)))
            return false;
    return true;
}

static bool is_wanted(const struct e2b_call *call, const struct sandbox_metadata *metadata)
{
    const char *state = record_is_paused(metadata) ? "paused" : "running",
               *template = e2b_query(call, "template");
    return record_is_current(metadata) && !json_get_flag(metadata->e2b, "is_build") &&
           strstr(e2b_query(call, "state") ?: state, state) &&
           (!template || streq(template, json_get_string(metadata->e2b, "template_id", "")));
}

static void on_sandboxes(void *ctx, const struct list_result *result)
{
    struct e2b_call *call = ctx;
    uint64_t earliest_ms = 0;
    json_auto_t *labels = parse_metadata_filter(e2b_query(call, "metadata") ?: "");
    if (!labels || (e2b_query(call, "startedAfter") &&
                    !parse_time(e2b_query(call, "startedAfter"), &earliest_ms))) {
        e2b_fail_with(call, ERR_INVALID_ARGUMENT,
                      "The filter's metadata or startedAfter is malformed.");
        return;
    }
    struct buffer items = { 0 };
    for (size_t i = 0; i < result->sandbox_count; i++) {
        const struct listed_sandbox *each = &result->sandboxes[i];
        uint64_t started_ms = record_started_ms(each->metadata);
        if (is_wanted(call, each->metadata) && has_labels(each->metadata, labels) &&
            started_ms >= earliest_ms)
            add_item(&items, started_ms, each->id, record_describe(call, each->id, each->metadata));
    }
    reply_with_page(call, &items);
}

void e2b_list_sandboxes(struct e2b_call *call)
{
    api_list(call->op, on_sandboxes, call);
}

static void on_snapshots(void *ctx, const struct list_result *result)
{
    struct e2b_call *call = ctx;
    const char *sandbox = e2b_query(call, "sandboxID");
    auto_free char *name = template_snapshot_name(e2b_query(call, "name") ?: "");
    struct buffer items = { 0 };
    for (size_t i = 0; i < result->snapshot_count; i++) {
        const struct listed_snapshot *each = &result->snapshots[i];
        if (each->sandbox_id && (!sandbox || streq(sandbox, each->sandbox_id)) &&
            (!*name || streq(name, each->name)))
            add_item(&items, each->created_at, each->name,
                     json_pack("{s:s, s:[s]}", "snapshotID", each->name, "names", each->name));
    }
    reply_with_page(call, &items);
}

void e2b_list_snapshots(struct e2b_call *call)
{
    api_list(call->op, on_snapshots, call);
}
