#include "guest/system/image_files.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "os/fd.h"

/* On an overlay, changing a file's owner copies it. Larger files are data, not settings. */
#define MAX_GIVEN_FILE (32 * MIB)

const char *const system_top_directories[] = { "bin",   "etc", "home", "lib",  "lib32",
                                               "lib64", "opt", "root", "sbin", "srv",
                                               "usr",   "var", NULL };

static struct stat root, agent_directory;

void system_tree_init(void)
{
    stat("/", &root);
    fstatat(guest.files, "..", &agent_directory, 0);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_top_directory(const char *name)
{
    const char *const *top = system_top_directories;
    while (*top && !streq(*top, name))
        top++;
    return *top;
}

/* A mount point cannot be renamed, so the answer still holds when the caller opens `name`. */
bool system_has_directory(int dir, const char *name, const struct stat *status)
{
    struct stat parent;
    if (guest.made_own_namespaces && fstat(dir, &parent) == 0 && is_same_file(&parent, &root))
        return is_top_directory(name);
    return !is_same_file(status, &agent_directory) && !is_mount_point(dir, name);
}

json_t *system_mount_points(pid_t pid)
{
    char strings[3 * PATH_MAX];
    auto_free char *path = xasprintf("/proc/%d/mounts", pid);
    FILE *table = setmntent(path, "re");
    if (!table)
        return NULL;
    json_t *paths = json_object();
    for (struct mntent mount; getmntent_r(table, &mount, strings, sizeof strings);)
        json_object_set_new_nocheck(paths, mount.mnt_dir, json_true());
    endmntent(table);
    return paths;
}

struct walk {
    struct buffer path, *index;
    json_t *mounts;
    uid_t uid;
    gid_t gid;
    struct error *err;
};

/* Programs write to these files in place, or make hard links to them. dpkg only replaces the many
 * files in `info`. */
static bool has_settings(const char *path)
{
    return path_is_within(path, "/etc") ||
           (path_is_within(path, "/var") && !streq(path, "/var/lib/dpkg/info"));
}

/* pip installs to the home directory, which snapshots hold, only while it cannot write to Python's
 * directory. On a whole machine, the root itself is read-only. */
static bool keeps_owner(const char *path)
{
    return starts_with(path, "/usr/local/lib/python3") || (guest.made_own_namespaces && !*path);
}

/* Only such a directory gets the user's group, so a scan needs no list of them. */
bool system_is_editable(const struct stat *directory)
{
    return directory->st_gid == getgid();
}

static int give(struct walk *walk, int dir, const char *name, const struct stat *status, gid_t gid)
{
    if ((status->st_uid == walk->uid && status->st_gid == gid) ||
        fchownat(dir, name, walk->uid, gid, AT_SYMLINK_NOFOLLOW) == 0 || errno == ENOENT)
        return 0;
    return fail(walk->err, ERR_UNAVAILABLE,
                "The system is read-only here, because the owner of %.300s cannot be changed: %m. "
                "Use an image that has the packages.",
                walk->path.length > 0 ? walk->path.data : "/");
}

static int give_directory(struct walk *walk, int dir, const char *name, const struct stat *status,
                          unsigned depth);

static int give_entry(struct walk *walk, int dir, const char *name, unsigned depth)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    if (S_ISDIR(status.st_mode) && system_has_directory(dir, name, &status))
        return give_directory(walk, dir, name, &status, depth + 1);
    if (S_ISREG(status.st_mode) && (uint64_t)status.st_size <= MAX_GIVEN_FILE &&
        has_settings(walk->path.data) && !json_object_get(walk->mounts, walk->path.data))
        return give(walk, dir, name, &status, walk->gid);
    return 0;
}

/* The owner changes last, so that code cannot change the directory before it has been indexed. */
static int give_directory(struct walk *walk, int dir, const char *name, const struct stat *status,
                          unsigned depth)
{
    auto_dir DIR *listing = depth < SYSTEM_MAX_DEPTH ? open_listing(dir, name) : NULL;
    if (!listing)
        return 0;
    size_t length = walk->path.length;
    bool gives_files = has_settings(buffer_text(&walk->path));
    bool is_editable = gives_files || status->st_uid == walk->uid || status->st_mode & 022;
    auto_buffer struct buffer names = { 0 };
    for (struct dirent *entry; (entry = next_entry(listing));) {
        buffer_printf(&names, "/%s", entry->d_name);
        if (!gives_files && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        buffer_printf(&walk->path, "/%s", entry->d_name);
        if (give_entry(walk, dirfd(listing), entry->d_name, depth) < 0)
            return -1;
        buffer_truncate(&walk->path, length);
    }
    buffer_append(walk->index, buffer_text(&walk->path), length + 1);
    buffer_append(walk->index, buffer_text(&names), names.length + 1);
    if (keeps_owner(buffer_text(&walk->path)))
        return 0;
    return give(walk, dirfd(listing), ".", status, is_editable ? walk->gid : status->st_gid);
}

int system_give_to_user(struct buffer *index, struct error *err)
{
    json_auto_t *mounts = system_mount_points(getpid());
    if (!mounts)
        return fail(err, ERR_UNAVAILABLE, "Cannot list the sandbox's mounts: %m. Try again.");
    struct walk walk = {
        .index = index, .mounts = mounts, .uid = getuid(), .gid = getgid(), .err = err
    };
    int result = give_directory(&walk, AT_FDCWD, "/", &root, 0);
    buffer_clear(&walk.path);
    return result;
}
