#include "store/listing.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"

static void add_entry(const struct store *store, const char *principal, const char *id,
                      struct buffer *entries)
{
    uint64_t used_ms = 0;
    struct error err = { 0 };
    auto_metadata struct sandbox_metadata *metadata = store_peek(store, id, &used_ms, &err);
    if (!metadata && (principal || err.code == ERR_NOT_FOUND))
        return;
    if (principal && (!metadata_is_owned_by(metadata, principal) || metadata->is_temporary))
        return;

    struct store_entry entry = { .used_ms = used_ms,
                                 .idle_ms = ms_since(used_ms),
                                 .is_locked = store_is_locked(store, id) };
    snprintf(entry.id, sizeof entry.id, "%s", id);
    if (metadata) {
        json_object_clear(metadata->env); /* it can be large, and there can be many entries */
        entry.metadata = metadata_ref(metadata);
    }
    buffer_append(entries, &entry, sizeof entry);
}

static int compare_idleness(const void *a, const void *b)
{
    const struct store_entry *left = a, *right = b;
    return (left->idle_ms > right->idle_ms) - (left->idle_ms < right->idle_ms);
}

struct store_listing store_list(const struct store *store, const char *principal)
{
    auto_buffer struct buffer entries = { 0 };
    auto_dir DIR *directory = open_listing(store->root, "sandboxes");
    for (struct dirent *entry; directory && (entry = next_entry(directory));)
        if (id_is_valid(entry->d_name, SANDBOX_ID_PREFIX))
            add_entry(store, principal, entry->d_name, &entries);

    struct store_listing listing = { xmalloc(entries.length),
                                     entries.length / sizeof(struct store_entry) };
    memcpy(listing.entries, buffer_text(&entries), entries.length);
    qsort(listing.entries, listing.count, sizeof *listing.entries, compare_idleness);
    return listing;
}

void store_listing_clear(struct store_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        metadata_unref(listing->entries[i].metadata);
    free(listing->entries);
    *listing = (struct store_listing){ 0 };
}
