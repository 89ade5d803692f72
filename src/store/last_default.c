#include "store/last_default.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/memory.h"
#include "os/fd.h"

/* Each working directory has a symbolic link in defaults/. Its target is not a path but a list of
 * ids, the latest first. A link can be read and replaced in one step. */
#define MAX_IDS 8
#define LIST_SIZE (MAX_IDS * ID_SIZE)

static void read_list(int dir, const char *link, char list[static LIST_SIZE])
{
    ssize_t length = readlinkat(dir, link, list, LIST_SIZE - 1);
    list[MAX(length, 0)] = '\0';
}

static bool has_files(const struct store *store, const char *id)
{
    auto_free char *path = xasprintf("%s/files/workspace", id);
    auto_dir DIR *listing = open_listing(store->sandboxes, path);
    if (listing)
        return next_entry(listing);
    uint64_t used_ms;
    auto_metadata struct sandbox_metadata *metadata =
        store_peek(store, id, &used_ms, &(struct error){ 0 });
    return metadata && metadata->image && !metadata->left_empty;
}

static char *name_if_resumable(const struct store *store, const char *id)
{
    uint64_t used_ms;
    struct error err;
    auto_metadata struct sandbox_metadata *metadata = store_peek(store, id, &used_ms, &err);
    if (!metadata || metadata->ended == ENDED_BY_KILL)
        return NULL;
    return xstrdup(metadata->name ?: id);
}

static void write_list(const struct store *store, const char *link, const char *id,
                       const char *list)
{
    auto_free char *temporary = xasprintf("defaults/%s", id);
    if (symlinkat(list, store->root, temporary) == 0)
        renameat(store->root, temporary, store->root, link);
}

char *last_default_replace(const struct store *store, const char *principal, const char *directory,
                           const char *id)
{
    auto_free char *key = xasprintf("%s:%s", principal, directory);
    auto_free char *link = xasprintf("defaults/%016" PRIx64, hash_bytes(key, strlen(key)));
    char old[LIST_SIZE], *resumable = NULL;
    read_list(store->root, link, old);

    auto_buffer struct buffer list = { 0 };
    buffer_puts(&list, id);
    for (char *rest = old, *earlier; (earlier = strsep(&rest, " "));) {
        if (!id_is_valid(earlier, SANDBOX_ID_PREFIX) || streq(earlier, id))
            continue;
        bool in_use = store_is_locked(store, earlier);
        if (!in_use && !has_files(store, earlier))
            continue;
        if (list.length + ID_SIZE < LIST_SIZE)
            buffer_printf(&list, " %s", earlier);
        if (!in_use && !resumable)
            resumable = name_if_resumable(store, earlier);
    }
    write_list(store, link, id, list.data);
    return resumable;
}

void last_default_prune(const struct store *store)
{
    auto_dir DIR *listing = open_listing(store->root, "defaults");
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        char list[LIST_SIZE];
        read_list(dirfd(listing), entry->d_name, list);
        bool any_left = false;
        for (char *rest = list, *id; !any_left && (id = strsep(&rest, " "));)
            any_left = faccessat(store->sandboxes, id, F_OK, 0) == 0;
        if (!any_left)
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
}
