#include "store/packs.h"

#include <sys/file.h>

#include "base/memory.h"
#include "os/fd.h"
#include "store/snapshots.h"

/* A symlink whose target is the snapshot's name. */
#define NAME_LINK "name"

/* A complete pack gets this mtime, so that any later write to it shows. */
#define SEALED_TIME 1000000000

static char *path_of(const char *principal, const char *id)
{
    return xasprintf(PACKS "/%s/%s", principal, id);
}

int packs_create(int dir, const char *path, const char *name)
{
    auto_fd int made =
        mkdirat(dir, path, 0700) < 0 ? -1 : open_locked_directory(dir, path, LOCK_SH);
    return made < 0 || (name && symlinkat(name, made, NAME_LINK) < 0) ? -1 : take_fd(&made);
}

int packs_open(const struct store *store, const char *principal, const char *id)
{
    auto_free char *path = path_of(principal, id);
    return open_locked_directory(store->root, path, LOCK_SH);
}

uint64_t packs_list(int dir, json_t *sizes, bool *is_touched)
{
    uint64_t total = 0;
    auto_dir DIR *listing = open_listing(dir, ".");
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        struct stat status;
        if (!id_is_valid(entry->d_name, "") || fstatat(dir, entry->d_name, &status, 0) < 0)
            continue;
        total += (uint64_t)status.st_size;
        if (status.st_mtime == SEALED_TIME && sizes)
            json_set_count(sizes, entry->d_name, (uint64_t)status.st_size);
        else if (status.st_mtime != SEALED_TIME && is_touched)
            *is_touched = true;
    }
    return total;
}

int packs_seal(int pack)
{
    return futimens(pack, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, { SEALED_TIME, 0 } });
}

void packs_distrust(int dir)
{
    auto_dir DIR *listing = open_listing(dir, ".");
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        if (id_is_valid(entry->d_name, ""))
            utimensat(dir, entry->d_name, NULL, 0);
}

/* In doubt, it is. */
static bool is_named(const struct store *store, const char *principal, const char *id)
{
    auto_free char *link = xasprintf(PACKS "/%s/%s/" NAME_LINK, principal, id);
    char name[STORE_MAX_NAME + 1] = "";
    if (readlinkat(store->root, link, name, sizeof name - 1) < 0)
        return errno != ENOENT;
    return snapshot_may_have_id(store, principal, name, id);
}

/* The first check keeps this from locking out the users of a live snapshot. */
void packs_discard(const struct store *store, const char *principal, const char *id)
{
    auto_free char *path = path_of(principal, id);
    auto_fd int lock =
        is_named(store, principal, id) ? -1 : open_locked_directory(store->root, path, LOCK_EX);
    if (lock >= 0 && !is_named(store, principal, id))
        store_discard_directory(store, path);
}

void packs_sweep(const struct store *store)
{
    store_for_each_owned(store, PACKS, packs_discard);
}
