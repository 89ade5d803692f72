#include "backends/native/rootfs/layers.h"

#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "archive/remove.h"
#include "backends/native/rootfs/idmap.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "os/subids.h"

/* A symlink in the sandbox's directory, whose target is the stamp. */
#define STAMP "packages"
#define ROOT ROOT_LAYER UPPER_SUFFIX

const struct layer layers[LAYER_COUNT] = {
    { "/usr", "usr", true },
    { "/etc/alternatives", "alternatives", true },
    { PACKAGE_DATABASE, "dpkg", true },
    { "/etc/ssl/certs", "certificates", false },
    { "/etc/fonts", "fonts", false },
    { "/var/cache/fontconfig", "font-cache", false },
};

bool layer_is_read_only(const struct layer *layer, const struct mount_plan *plan)
{
    const struct mount_entry *entry = mount_plan_find(plan, layer->path);
    return entry && entry->kind == ENTRY_HOST && streq(entry->source, layer->path);
}

/* Code has written these trees, so no symlink in them is followed. */
static int open_below(int files, const char *path)
{
    struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                            .resolve = RESOLVE_NO_SYMLINKS };
    return (int)syscall(SYS_openat2, files, path, &how, sizeof how);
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
    for (const struct layer *layer = layers; layer < layers + LAYER_COUNT; layer++)
        remove_work_directory(files, layer->name);
}

int layer_make_directories(int files, const char *name, bool shifted)
{
    auto_free char *upper = xasprintf("%s" UPPER_SUFFIX, name);
    auto_free char *work = xasprintf("%s" WORK_SUFFIX, name);
    remove_work_directory(files, name); /* a killed server's */
    if (idmap_make_directory(files, upper, 0755, shifted) < 0)
        return -1;
    return idmap_make_directory(files, work, 0755, shifted);
}

bool layer_exists(int files, const char *name)
{
    auto_free char *upper = xasprintf("%s" UPPER_SUFFIX, name);
    return faccessat(files, upper, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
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
        return; /* it has one, which layers_drop_if_stale has checked */
}

/* Returns true if there was anything to remove. */
static bool empty_except_local(int files, const char *path)
{
    bool found = false;
    auto_fd int directory = open_below(files, path);
    auto_dir DIR *listing = directory < 0 ? NULL : open_listing(directory, ".");
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        if (streq(entry->d_name, "local"))
            continue;
        found = true;
        if (unlinkat(directory, entry->d_name, 0) < 0)
            tree_remove(directory, entry->d_name, NULL);
    }
    return found;
}

/* Accounts stay, because the files that are kept belong to their ids. An image has the layers'
 * directories in its root layer. */
static int drop_packages(int files, const char *unused)
{
    auto_fd int etc = open_below(files, ROOT "/etc");
    unlinkat(etc, basename(LIBRARY_CACHE), 0);
    bool lost = false;
    for (const struct layer *layer = layers; layer < layers + LAYER_COUNT; layer++) {
        auto_free char *own = xasprintf("%s" UPPER_SUFFIX, layer->name);
        auto_free char *in_root = xasprintf(ROOT "%s", layer->path);
        lost |= empty_except_local(files, own);
        lost |= empty_except_local(files, in_root);
    }
    return lost;
}

bool layers_drop_if_stale(int files, const char *stamp)
{
    char recorded[NAME_MAX] = "";
    if (readlinkat(files, STAMP, recorded, sizeof recorded - 1) <= 0 || streq(recorded, stamp))
        return false;
    int lost = subids_run(drop_packages, files, NULL, NULL);
    if (lost < 0)
        lost = drop_packages(files, NULL);
    unlinkat(files, STAMP, 0);
    return lost;
}
