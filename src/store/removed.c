#include "store/removed.h"

#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"

#define REMOVED "removed"
#define KEPT_MS (7 * DAY_MS)

static char *path_of(const char *principal, const char *id_or_name)
{
    return xasprintf(REMOVED "/%s/%s", principal, id_or_name);
}

static void add_file(const struct store *store, const char *principal, const char *id_or_name)
{
    auto_free char *path = path_of(principal, id_or_name), *directory = path_parent(path);
    mkdirat(store->root, REMOVED, 0700);
    mkdirat(store->root, directory, 0700);
    mknodat(store->root, path, S_IFREG | 0600, 0);
}

void removed_add(const struct store *store, const char *principal, const char *id, const char *name)
{
    add_file(store, principal, id);
    if (name && store_name_is_valid(name))
        add_file(store, principal, name);
}

bool removed_has(const struct store *store, const char *principal, const char *id_or_name)
{
    auto_free char *path = path_of(principal, id_or_name);
    return store_name_is_valid(id_or_name) && faccessat(store->root, path, F_OK, 0) == 0;
}

bool removed_forget(const struct store *store, const char *principal, const char *name)
{
    auto_free char *path = path_of(principal, name);
    return store_name_is_valid(name) && unlinkat(store->root, path, 0) == 0;
}

static void forget_if_old(const struct store *store, const char *principal, const char *name)
{
    auto_free char *path = path_of(principal, name);
    store_remove_if_older(store, path, KEPT_MS);
}

void removed_prune(const struct store *store)
{
    store_for_each_owned(store, REMOVED, forget_if_old);
}
