#include "sandbox/start_images.h"

#include <stdio.h>

#include "base/clock.h"
#include "os/fd.h"
#include "sandbox/core/sandbox_private.h"

#define DIRECTORY "start-images"
#define MAX_IMAGES 4 /* for each principal */
#define MAX_AGE_MS DAY_MS

#ifdef __x86_64__
#define HAS_MEMORY_IMAGES true
#else
#define HAS_MEMORY_IMAGES false
#endif

static char *directory_of(const struct store *store, const char *principal)
{
    return xasprintf("%s/" DIRECTORY "/%s", store->path, principal);
}

/* An image from another root file system would be made by the code in that, and one with a user's
 * variables would hold their values. */
bool start_images_may_use(const struct sandbox *box)
{
    return HAS_MEMORY_IMAGES && box->backend->capabilities.shares_parts && box->is_new &&
           !box->is_warm && !box->was_warm && !box->metadata->image &&
           !box->manager->options.image && !box->metadata->gpu &&
           json_object_size(box->metadata->env) == 0;
}

char *start_images_directory(const struct sandbox *box)
{
    const struct manager *manager = box->manager;
    if (box->metadata->makes_start_image_for)
        return directory_of(&manager->store, box->metadata->makes_start_image_for);
    return start_images_may_use(box) ? directory_of(&manager->store, box->metadata->principal)
                                     : NULL;
}

static void remove_if_old(const struct store *store, const char *principal, const char *name)
{
    auto_free char *path = xasprintf(DIRECTORY "/%s/%s", principal, name);
    store_remove_if_older(store, path, MAX_AGE_MS);
}

void start_images_sweep(const struct store *store)
{
    store_for_each_owned(store, DIRECTORY, remove_if_old);
}

static void evict_oldest(const struct store *store, int directory)
{
    auto_dir DIR *listing = open_listing(directory, ".");
    auto_free char *oldest = NULL;
    uint64_t oldest_ms = UINT64_MAX;
    size_t count = 0;
    for (struct dirent *entry; listing && (entry = next_entry(listing)); count++) {
        struct stat status;
        if (fstatat(directory, entry->d_name, &status, 0) < 0 ||
            timespec_to_ms(status.st_mtim) >= oldest_ms)
            continue;
        oldest_ms = timespec_to_ms(status.st_mtim);
        free(oldest);
        oldest = xstrdup(entry->d_name);
    }
    if (count > MAX_IMAGES && oldest)
        store_move_to_trash(store, directory, oldest);
}

int start_images_stage(const struct sandbox *box, const char *principal)
{
    auto_fd int files = open(box->spec.files, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd int logs = open_without_links_at(files, "logs", O_PATH | O_DIRECTORY);
    auto_free char *path = xasprintf(DIRECTORY "/%s/%s", principal, box->id);
    return renameat(logs, NEW_START_IMAGE, box->manager->store.root, path);
}

void start_images_publish(const struct sandbox *box, const char *principal, const char *name)
{
    const struct store *store = &box->manager->store;
    auto_free char *path = directory_of(store, principal);
    auto_fd int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (fstatat(directory, box->id, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode)) {
        store_move_to_trash(store, directory, box->id);
        return;
    }
    /* Freeing a large file takes long, so the garbage collector does it. */
    if (store_move_to_trash(store, directory, name) < 0)
        evict_oldest(store, directory);
    renameat(directory, box->id, directory, name);
}
