#include "backends/native/rootfs/layers.h"

#include <limits.h>
#include <stdio.h>

#include "archive/remove.h"
#include "backends/native/rootfs/idmap.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "os/subids.h"

/* A symlink in the sandbox's directory, whose target is the stamp. */
#define STAMP "packages"
#define ROOT ROOT_LAYER UPPER_SUFFIX

bool layer_is_read_only(const struct system_layer *layer, const struct mount_plan *plan)
{
    const struct mount_entry *entry = mount_plan_find(plan, layer->path);
    return entry && entry->kind == ENTRY_HOST && streq(entry->source, layer->path);
}

/* Code has written these trees, so no symlink in them is followed. */
static int open_below(int files, const char *path)
{
    return open_without_links_at(files, path, O_PATH | O_DIRECTORY);
}

/* A volatile mount leaves a marker there, below a directory of mode 0. */
static void remove_work_directory(int files, const char *name)
{
    auto_free char *work = xasprintf("%s" WORK_SUFFIX, name);
    auto_fd int old = open_below(files, work);
    if (old >= 0 && fchmodat(old, "work", 0700, AT_SYMLINK_NOFOLLOW) == 0)
        tree_remove(files, work, NULL);
}

void layers_clean_up(const char *files_path)
{
    auto_fd int files = open(files_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    remove_work_directory(files, ROOT_LAYER);
    remove_work_directory(files, HOME_LAYER);
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        remove_work_directory(files, layer->name);
}

int layer_make_work_directory(int files, const char *name, bool shifted)
{
    auto_free char *work = xasprintf("%s" WORK_SUFFIX, name);
    remove_work_directory(files, name); /* a killed server's */
    return idmap_make_directory(files, work, 0755, shifted);
}

int layer_make_directories(int files, const char *name, bool shifted)
{
    auto_free char *upper = xasprintf("%s" UPPER_SUFFIX, name);
    if (idmap_make_directory(files, upper, 0755, shifted) < 0)
        return -1;
    return layer_make_work_directory(files, name, shifted);
}

bool layer_exists(int files, const char *name)
{
    auto_free char *upper = xasprintf("%s" UPPER_SUFFIX, name);
    return faccessat(files, upper, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int move_service_data(int files, const char *unused)
{
    auto_fd int parent = open_below(files, ROOT "/var"), own = open_below(parent, "lib");
    return own >= 0 && renameat(parent, "lib", files, SERVICE_DATA_LAYER UPPER_SUFFIX) < 0;
}

int layers_split_service_data(int files, bool shifted)
{
    if (!layer_exists(files, SERVICE_DATA_LAYER) && move_service_data(files, NULL) != 0 &&
        subids_run(move_service_data, files, NULL, NULL) != 0)
        return -1;
    return layer_make_directories(files, SERVICE_DATA_LAYER, shifted);
}

/* Release 0.1.0 mounted these from the host, and left their mount points among the sandbox's files:
 * empty, and with no permissions. They would hide the view's copies, as would its link to the
 * library cache. */
static void remove_old_mount_points(int files)
{
    static const char *const paths[] = {
        "localtime",       "os-release",       "services",      "protocols",
        "mime.types",      "matplotlibrc",     "debconf.conf",  "ssl/cert.pem",
        "ssl/openssl.cnf", "pki/tls/cert.pem", "maven/m2.conf", "ld.so.cache",
    };
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        auto_free char *path = xasprintf("etc/%s", paths[i]);
        auto_free char *parent = path_parent(path);
        auto_fd int dir = open_below(files, parent);
        struct stat status;
        if (dir >= 0 && fstatat(dir, basename(path), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            ((status.st_mode == S_IFREG && status.st_size == 0) ||
             (S_ISLNK(status.st_mode) && streq(paths[i], basename(LIBRARY_CACHE)))))
            unlinkat(dir, basename(path), 0);
    }
}

int layers_migrate(int files)
{
    static const char *const names[] = { "etc", "var" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (faccessat(files, names[i], F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        remove_old_mount_points(files);
        mkdirat(files, ROOT, 0755);
        auto_fd int root = open_below(files, ROOT);
        if (root < 0 || (renameat(files, names[i], root, names[i]) < 0 && errno != ENOTEMPTY))
            return -1;
    }
    return 0;
}

char *layers_host_stamp(void)
{
    struct stat status = { 0 };
    stat(PACKAGE_DATABASE "/status", &status);
    return xasprintf("%lld-%lld.%ld", (long long)status.st_size, (long long)status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

void layers_set_stamp(int files, const char *stamp)
{
    if (symlinkat(stamp, files, STAMP) < 0)
        return; /* it has one, which layers_set_aside_if_stale has checked */
}

/* Setting stale packages aside */

/* Opens a directory below `files`, and creates its missing parts for the sandbox's user. */
static int make_path(int files, const char *path, bool shifted)
{
    auto_fd int directory = open_below(files, ".");
    auto_free char *copy = xstrdup(path);
    for (char *rest = copy, *name; directory >= 0 && (name = strsep(&rest, "/"));) {
        auto_fd int parent = take_fd(&directory);
        if (idmap_make_directory(parent, name, 0755, shifted) == 0)
            directory = open_below(parent, name);
    }
    return take_fd(&directory);
}

/* Moves the entries of `from` to `to`, or deletes them if that is NULL. Returns whether it moved
 * any, or -1. Packages leave /usr/local and /usr/src to the user. */
static int move_entries(int files, const char *from, const char *to, bool shifted)
{
    auto_fd int source = open_below(files, from), target = -1;
    auto_dir DIR *listing = source < 0 ? NULL : open_listing(source, ".");
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        const char *name = entry->d_name;
        if (streq(name, "local") || streq(name, "src"))
            continue;
        if (!to) {
            if (unlinkat(source, name, 0) < 0)
                tree_remove(source, name, NULL);
            continue;
        }
        if (target < 0 && (target = make_path(files, to, shifted)) < 0)
            return -1;
        /* A directory must be writable to get a new parent. */
        if (renameat(source, name, target, name) < 0 &&
            (fchmodat(source, name, 0755, AT_SYMLINK_NOFOLLOW) < 0 ||
             renameat(source, name, target, name) < 0))
            return -1;
    }
    return target >= 0;
}

/* Accounts stay, because the files that are kept belong to their ids. An image has the layers'
 * directories in its root layer, or with the service data. */
static enum stale_outcome set_aside(int files, bool shifted)
{
    auto_fd int etc = open_below(files, ROOT "/etc");
    unlinkat(etc, basename(LIBRARY_CACHE), 0);
    auto_free char *destination = set_aside_path(files);
    bool has_moved = false;
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++) {
        if (layer->when_stale == LAYER_KEPT)
            continue;
        auto_free char *own = xasprintf("%s" UPPER_SUFFIX, layer->name);
        auto_free char *in_root = xasprintf(ROOT "%s", layer->path);
        auto_free char *to =
            layer->when_stale == LAYER_DELETED ? NULL : xasprintf("%s%s", destination, layer->path);
        const char *places[] = { own, in_root,
                                 streq(layer->path, PACKAGE_DATABASE)
                                     ? SERVICE_DATA_LAYER UPPER_SUFFIX "/dpkg"
                                     : NULL,
                                 NULL };
        for (const char **from = places; *from; from++) {
            int moved = move_entries(files, *from, to, shifted);
            if (moved < 0)
                return STALE_FAILED;
            has_moved |= moved;
        }
    }
    return has_moved ? STALE_SET_ASIDE : STALE_NOTHING;
}

static int set_aside_with_subids(int files, const char *unused)
{
    return (int)set_aside(files, false);
}

bool layers_are_stale(int files, const char *stamp)
{
    char recorded[NAME_MAX] = "";
    return readlinkat(files, STAMP, recorded, sizeof recorded - 1) > 0 && !streq(recorded, stamp);
}

enum stale_outcome layers_set_aside_if_stale(int files, const char *stamp, bool shifted)
{
    if (!layers_are_stale(files, stamp))
        return STALE_NOTHING;
    int result = subids_run(set_aside_with_subids, files, NULL, NULL);
    enum stale_outcome outcome =
        result < 0 ? set_aside(files, shifted) : (enum stale_outcome)result;
    if (outcome != STALE_FAILED)
        unlinkat(files, STAMP, 0);
    return outcome;
}
