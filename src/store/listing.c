#include "store/listing.h"

#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"

static json_t *read_entry(const struct store *store, const char *principal, const char *id)
{
    uint64_t used_ms = 0;
    struct error err = { 0 };
    json_auto_t *record = store_peek(store, id, &used_ms, &err);
    if (!record && !principal && err.code != ERR_NOT_FOUND)
        record = json_pack("{s:b}", "unreadable", true);
    if (!record || (principal && (!streq(json_get_string(record, "principal", ""), principal) ||
                                  json_get_flag(record, "temporary"))))
        return NULL;
    json_object_del(record, "env");
    json_set_string(record, "id", id);
    json_set_count(record, "idle_ms", ms_since(used_ms));
    json_set_flag(record, "locked", store_is_locked(store, id));
    return json_incref(record);
}

static int compare_idleness(const void *a, const void *b)
{
    uint64_t left = json_get_count(*(json_t *const *)a, "idle_ms", 0);
    uint64_t right = json_get_count(*(json_t *const *)b, "idle_ms", 0);
    return (left > right) - (left < right);
}

json_t *store_list(const struct store *store, const char *principal)
{
    json_auto_t *found = json_array();
    auto_dir DIR *listing = open_listing(store->root, "sandboxes");
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        if (id_is_valid(entry->d_name, SANDBOX_ID_PREFIX))
            json_array_append_new(found, read_entry(store, principal, entry->d_name));

    size_t count = json_array_size(found);
    auto_free void **order = xmalloc(count * sizeof *order);
    for (size_t i = 0; i < count; i++)
        order[i] = json_array_get(found, i);
    qsort(order, count, sizeof *order, compare_idleness);

    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(sorted, order[i]);
    return sorted;
}
