#include "store/shared_parts.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/memory.h"
#include "os/fd.h"
#include "store/packs.h"

#define SHARED "shared"
#define REFERENCE_PREFIX "uses-"

static char *relative_path(const char *principal, const char *key)
{
    return xasprintf(SHARED "/%s/%s", principal, key);
}

char *shared_part_path(const struct store *store, const char *principal, const char *key)
{
    return xasprintf("%s/" SHARED "/%s/%s", store->path, principal, key);
}

int shared_part_use(const struct store *store, const char *principal, const char *key, int user)
{
    auto_free char *path = relative_path(principal, key);
    auto_free char *reference = xasprintf(REFERENCE_PREFIX "%s", key);
    auto_fd int lock = open_locked_directory(store->root, path, LOCK_SH);
    return lock < 0 || (mknodat(user, reference, S_IFREG | 0600, 0) < 0 && errno != EEXIST) ? -1
                                                                                            : 0;
}

int shared_part_stage(const struct store *store, const char *principal, const char *id, int dir,
                      const char *path)
{
    auto_free char *staged = relative_path(principal, id), *parent = path_parent(staged);
    mkdirat(store->root, SHARED, 0700);
    mkdirat(store->root, parent, 0700);
    auto_fd int lock = open_locked_directory(dir, path, LOCK_SH);
    return lock < 0 || renameat(dir, path, store->root, staged) < 0 ? -1 : take_fd(&lock);
}

/* A part is never empty, so the rename cannot replace one. */
void shared_part_publish(const struct store *store, const char *principal, const char *id,
                         const char *key)
{
    auto_free char *staged = relative_path(principal, id), *path = relative_path(principal, key);
    renameat(store->root, staged, store->root, path);
}

/* In doubt, it has. */
static bool has_user_in(const struct store *store, const char *directory, const char *key)
{
    auto_dir DIR *listing = open_listing(store->root, directory);
    if (!listing)
        return errno != ENOENT;
    for (struct dirent *entry; (entry = next_entry(listing));) {
        auto_free char *reference = xasprintf("%s/" REFERENCE_PREFIX "%s", entry->d_name, key);
        if (faccessat(dirfd(listing), reference, F_OK, 0) == 0 ||
            (errno != ENOENT && errno != ENOTDIR))
            return true;
    }
    return false;
}

static bool is_used(const struct store *store, const char *principal, const char *key)
{
    auto_free char *snapshots = xasprintf(PACKS "/%s", principal);
    return has_user_in(store, snapshots, key) || has_user_in(store, "sandboxes", key);
}

/* The first check keeps this from locking out new users of a live part. */
static void discard_if_unused(const struct store *store, const char *principal, const char *key)
{
    auto_free char *path = relative_path(principal, key);
    auto_fd int lock =
        is_used(store, principal, key) ? -1 : open_locked_directory(store->root, path, LOCK_EX);
    if (lock >= 0 && !is_used(store, principal, key))
        store_move_to_trash(store, store->root, path);
}

void shared_parts_sweep(const struct store *store)
{
    store_for_each_owned(store, SHARED, discard_if_unused);
}
