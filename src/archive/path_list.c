#include "archive/path_list.h"

#include <string.h>

#include "base/memory.h"

/* The limit on a list's JSON. A report has up to three lists, and must fit in half a control
 * packet. */
#define MAX_SIZE (16 * KIB)
#define MAX_PATH KIB
#define MAX_REASON 200
#define MAX_WITH_REASONS 50

void path_list_add(struct path_list *list, const char *path, const char *reason)
{
    if (list->count++ >= MAX_WITH_REASONS && reason)
        return;
    if (list->size > MAX_SIZE)
        return;
    json_t *item = json_from_bytes(path, strnlen(path, MAX_PATH));
    if (reason)
        item = json_pack("{s:o, s:o}", "path", item, "reason",
                         json_from_bytes(reason, strnlen(reason, MAX_REASON)));
    list->size += json_dumpb(item, NULL, 0, JSON_ENCODE_ANY) + strlen(",");
    list->items = list->items ?: json_array();
    if (list->size <= MAX_SIZE)
        json_array_append(list->items, item);
    json_decref(item);
}

void path_list_report(struct path_list *list, json_t *report, const char *key)
{
    auto_free char *count_key = xasprintf("%s_count", key);
    json_object_set_new(report, key, list->items ?: json_array());
    json_set_count(report, count_key, list->count);
    *list = (struct path_list){ 0 };
}
