#include "guest/system/early_changes.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/system/image_files.h"
#include "guest/system/mirror.h"
#include "os/fd.h"

/* gVisor hides the overlay, and takes seconds to search a whole system. There a search looks for
 * writable directories only this deep, which is enough for /usr/src/app. */
#define MAX_GVISOR_DEPTH 3

static uint64_t started_ms;

void early_changes_init(void)
{
    started_ms = clock_ms(CLOCK_REALTIME) + 1;
}

static bool is_since_start(struct timespec time)
{
    return timespec_to_ms(time) >= started_ms;
}

/* Before an overlay changes a file, it copies each directory above that to its upper layer. So
 * nothing has changed below a directory that is older than the layer, and a search of an unchanged
 * system is short. Returns when the layer was made, or 0 if that is unknown. */
static uint64_t upper_layer_ms(void)
{
    struct statfs filesystem;
    struct statx root;
    if (statfs("/", &filesystem) < 0 || filesystem.f_type != OVERLAYFS_SUPER_MAGIC)
        return 0;
    if (statx(AT_FDCWD, "/", 0, STATX_BTIME, &root) < 0 || !(root.stx_mask & STATX_BTIME))
        return 0;
    return timespec_to_ms((struct timespec){ root.stx_btime.tv_sec, root.stx_btime.tv_nsec });
}

struct walk {
    struct buffer path;
    json_t *mounts;
    uint64_t layer_ms;
    size_t entries_left;

    json_t *found; /* only when searching */
    size_t max_found;

    const json_t *to_touch; /* only when touching */
    struct buffer *listings;
};

static bool is_over(const struct walk *walk)
{
    return walk->entries_left == 0 ||
           (walk->found && json_object_size(walk->found) >= walk->max_found);
}

static bool is_partial(const struct walk *walk)
{
    return guest.is_in_gvisor && walk->found;
}

static bool looks_writable(const struct stat *directory)
{
    return directory->st_uid == getuid() || directory->st_mode & 022 ||
           is_since_start(directory->st_ctim);
}

static bool visit(struct walk *walk, int dir, const char *name, bool parent_is_modified,
                  unsigned depth);

/* Returns whether an entry was touched. */
static bool visit_entries(struct walk *walk, int dir, const char *name, const struct stat *status,
                          unsigned depth)
{
    bool is_modified = is_since_start(status->st_mtim);
    bool skips_files = is_partial(walk) && !looks_writable(status);
    auto_dir DIR *listing = depth < SYSTEM_MAX_DEPTH ? open_listing(dir, name) : NULL;
    auto_buffer struct buffer names = { 0 };
    size_t length = walk->path.length;
    bool has_touched = false;
    for (struct dirent *entry; listing && !is_over(walk) && (entry = next_entry(listing));) {
        if (skips_files && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        walk->entries_left--;
        buffer_printf(&names, "/%s", entry->d_name);
        buffer_printf(&walk->path, "/%s", entry->d_name);
        has_touched |= visit(walk, dirfd(listing), entry->d_name, is_modified, depth + 1);
        buffer_truncate(&walk->path, length);
    }
    if (listing && is_modified && walk->listings) {
        buffer_append(walk->listings, buffer_text(&walk->path), length + 1);
        buffer_append(walk->listings, buffer_text(&names), names.length + 1);
    }
    return has_touched;
}

/* Returns whether the entry was touched. Its directory is then touched too, since a save skips the
 * files of most unchanged directories. */
static bool visit(struct walk *walk, int dir, const char *name, bool parent_is_modified,
                  unsigned depth)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (depth > 0 && timespec_to_ms(status.st_ctim) < walk->layer_ms))
        return false;
    bool is_directory = S_ISDIR(status.st_mode), is_modified = is_since_start(status.st_mtim);
    if (depth > 0 && (json_object_get(walk->mounts, walk->path.data) ||
                      (is_directory && !system_has_directory(dir, name, &status))))
        return false;

    bool has_changed = is_since_start(status.st_ctim);
    if (has_changed && walk->found)
        json_object_set_new_nocheck(walk->found, buffer_text(&walk->path), json_true());
    bool is_skipped = is_partial(walk) && depth >= MAX_GVISOR_DEPTH && !looks_writable(&status);
    bool has_touched =
        is_directory && !is_skipped && visit_entries(walk, dir, name, &status, depth);
    bool is_by_code = has_changed && (is_modified || parent_is_modified ||
                                      json_object_get(walk->to_touch, buffer_text(&walk->path)));
    return walk->to_touch && (is_by_code || has_touched) &&
           fchownat(dir, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) == 0;
}

static void walk_system(struct walk *walk)
{
    json_auto_t *mounts = system_mount_points(getpid());
    walk->mounts = mounts;
    walk->layer_ms = upper_layer_ms();
    visit(walk, AT_FDCWD, "/", false, 0);
    buffer_clear(&walk->path);
}

json_t *early_changes_find(size_t max_found, size_t max_entries)
{
    json_auto_t *found = json_object();
    struct walk walk = { .entries_left = max_entries, .found = found, .max_found = max_found };
    if (started_ms > 0)
        walk_system(&walk);
    return walk.entries_left > 0 ? json_incref(found) : NULL;
}

void early_changes_touch(const json_t *found, struct buffer *listings)
{
    walk_system(
        &(struct walk){ .entries_left = SIZE_MAX, .to_touch = found, .listings = listings });
}

/* Code can edit the listings, so this follows no symlink and enters no other mount. */
static int open_in_system(const char *path)
{
    auto_free char *names = xstrdup(path);
    auto_fd int directory = open("/", O_PATH | O_CLOEXEC);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
        struct stat status;
        if (!*name)
            continue;
        auto_fd int parent = take_fd(&directory);
        if (streq(name, "..") || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !system_has_directory(parent, name, &status))
            return -1;
        directory = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return take_fd(&directory);
}

static void mark_deleted(const char *path, char *names, int mirror)
{
    json_auto_t *present = json_object();
    for (char *name; (name = strsep(&names, "/"));)
        json_object_set_new_nocheck(present, name, json_true());
    auto_fd int directory = open_in_system(path);
    auto_dir DIR *listing = open_listing(directory, ".");
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        if (json_object_get(present, entry->d_name))
            continue;
        const char *name;
        auto_free char *deleted = xasprintf("%s/%s", path, entry->d_name);
        auto_fd int parent = open_parent(mirror, deleted, &name);
        if (parent >= 0 && symlinkat(MIRROR_DELETED, parent, name) < 0)
            continue; /* code has made another entry of that name since */
    }
}

void early_changes_mark_deleted(const struct buffer *listings, int mirror)
{
    for (size_t at = 0; at < listings->length;) {
        const char *path = listings->data + at;
        at += strlen(path) + 1;
        auto_free char *names = at < listings->length ? xstrdup(listings->data + at) : NULL;
        if (!names)
            break;
        at += strlen(names) + 1;
        if (!*path || *path == '/')
            mark_deleted(path, names, mirror);
    }
}
