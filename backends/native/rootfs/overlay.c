/* Each overlay is a stack of three mounts:
 *
 * 1. An id-mapped, read-only clone of the host's directory, in which the guest's root owns what
 *    the host's root owns.
 * 2. The public view: a read-only overlay of that clone, through which only world-readable files
 *    can be read.
 * 3. The writable overlay, whose upper directory is among the sandbox's files.
 *
 * Code must only ever see the third. Through the first it could read the host's private files. */
#include "backends/native/rootfs/overlay.h"

#include <glob.h>
#include <limits.h>
#include <linux/openat2.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "archive/remove.h"
#include "backends/native/rootfs/idmap.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define HOST_LIBRARY_CACHE "/.ld.so.cache"
/* A symlink in the sandbox's directory, whose target records the state of the host's packages. */
#define STAMP "packages"

/* Appended to an overlay's `source` to name its upper and work directories. */
#define UPPER_SUFFIX ".changes"
#define WORK_SUFFIX ".work"

/* Where the public views keep their whiteouts, in the new root. /proc is later mounted over
 * them. */
#define WHITEOUTS "proc/"

/* Paths that package managers must write, but that may be private on the host. Whiteouts hide
 * those. */
static const char *const replaced_if_private[] = {
    PACKAGE_DATABASE "/lock",
    PACKAGE_DATABASE "/lock-frontend",
    PACKAGE_DATABASE "/triggers/Lock",
    "/usr/share/polkit-1/rules.d",
};

/* The host's /etc and /var are never a lower layer, because even their public files reveal too
 * much. Below the sandbox's /etc is the view from etc_view.h. */
static const struct mount_entry own_etc = { ENTRY_WRITABLE, "/etc", "etc", false };
static const struct mount_entry own_var = { ENTRY_VOLUME, "/var", "var", false };
static const struct mount_entry overlays[] = {
    { ENTRY_OVERLAY, "/usr", "usr", false },
    { ENTRY_OVERLAY, "/etc/alternatives", "alternatives", false },
    { ENTRY_OVERLAY, PACKAGE_DATABASE, "dpkg", false },
};

static const struct mount_entry for_package_tools[] = {
    { ENTRY_LINK, LIBRARY_CACHE, HOST_LIBRARY_CACHE, true }, /* so ldconfig can replace it */
    { ENTRY_FILE, "/etc/apt/apt.conf.d/00sandpit",
      "APT::Sandbox::User \"root\";\nDpkg::Options { \"--force-unsafe-io\"; };\n", true },
    { ENTRY_DIRECTORY, "/etc/apt/preferences.d", NULL, true },
    { ENTRY_DIRECTORY, "/etc/apt/sources.list.d", NULL, true },
    { ENTRY_DIRECTORY, "/var/cache/apt", NULL, true },
    { ENTRY_DIRECTORY, "/var/cache/debconf", NULL, true },
    { ENTRY_DIRECTORY, "/var/lib/apt/lists", NULL, true },
    { ENTRY_DIRECTORY, "/var/log/apt", NULL, true },
};

/* An overlay would hide any mount below its lower directory. */
static bool has_mount_below(const char *directory)
{
    char strings[PATH_MAX];
    bool found = false;
    FILE *table = setmntent("/proc/self/mounts", "re");
    for (struct mntent mount; table && getmntent_r(table, &mount, strings, sizeof strings);)
        found |= path_is_within(mount.mnt_dir, directory) && !streq(mount.mnt_dir, directory);
    if (table)
        endmntent(table);
    return found;
}

static const struct mount_entry *overlay_at(const char *path)
{
    for (size_t i = 0; i < ARRAY_LEN(overlays); i++)
        if (streq(overlays[i].path, path))
            return &overlays[i];
    return NULL;
}

/* pip installs to the home directory, which snapshots cover, only if these are read-only. */
static void protect_python_directories(struct mount_plan *mount_plan)
{
    glob_t found = { 0 };
    glob("/usr/local/lib/python3*", GLOB_ONLYDIR, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        mount_plan_add_optional(mount_plan, ENTRY_READ_ONLY, found.gl_pathv[i], NULL);
    globfree(&found);
}

void overlay_plan(struct mount_plan *overlay_plan, const struct mount_plan *plain)
{
    for (size_t i = 0; i < ARRAY_LEN(overlays); i++)
        if (access(overlays[i].path, F_OK) < 0 || has_mount_below(overlays[i].path))
            return;

    mount_plan_append(overlay_plan, own_etc);
    mount_plan_append(overlay_plan, own_var);
    for (size_t i = 0; i < ARRAY_LEN(overlays); i++)
        mount_plan_append(overlay_plan, overlays[i]);
    for (size_t i = 0; i < plain->count; i++) {
        struct mount_entry entry = plain->entries[i];
        entry.path = streq(entry.path, LIBRARY_CACHE) ? HOST_LIBRARY_CACHE : entry.path;
        if (!overlay_at(entry.path))
            mount_plan_append(overlay_plan, entry);
    }
    for (size_t i = 0; i < ARRAY_LEN(for_package_tools); i++)
        mount_plan_append(overlay_plan, for_package_tools[i]);
    protect_python_directories(overlay_plan);
}

static void remove_directory(int files, const char *name, const char *suffix)
{
    auto_free char *path = xasprintf("%s%s", name, suffix);
    tree_remove(files, path, NULL);
}

static bool has_changes(int files, const struct mount_entry *layer)
{
    auto_free char *name = xasprintf("%s" UPPER_SUFFIX, layer->source);
    auto_dir DIR *listing = open_listing(files, name);
    return listing && next_entry(listing);
}

/* The rest of /etc and /var stays, as it would after removing a package. Returns true if
 * accounts had been added, which the backup files of useradd and groupadd reveal. */
static bool drop_derived_settings(int files)
{
    static const char *const names[] = { "ld.so.cache", "passwd", "group", "shadow", "gshadow" };
    auto_fd int etc = openat(files, "etc", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        unlinkat(etc, names[i], 0);
    bool had_users = unlinkat(etc, "passwd-", 0) == 0;
    bool had_groups = unlinkat(etc, "group-", 0) == 0;
    return had_users || had_groups;
}

bool overlay_drop_if_stale(int files)
{
    struct stat status = { 0 };
    stat(PACKAGE_DATABASE "/status", &status);
    auto_free char *current = xasprintf("%lld-%lld.%ld", (long long)status.st_size,
                                        (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    char recorded[64] = "";
    bool stamped = readlinkat(files, STAMP, recorded, sizeof recorded - 1) > 0, lost = false;
    if (streq(recorded, current))
        return false;

    for (size_t i = 0; stamped && i < ARRAY_LEN(overlays); i++) {
        lost |= has_changes(files, &overlays[i]);
        remove_directory(files, overlays[i].source, UPPER_SUFFIX);
    }
    if (stamped)
        lost |= drop_derived_settings(files);
    unlinkat(files, STAMP, 0);
    return symlinkat(current, files, STAMP) == 0 && lost;
}

static int make_directory(int files, const char *name, const char *suffix)
{
    auto_free char *path = xasprintf("%s%s", name, suffix);
    return idmap_make_directory(files, path, 0755, true);
}

/* Release 0.1.0 mounted these from the host, and left their mount points among the sandbox's files:
 * empty, and with no permissions. They would hide the view's copies. */
static void remove_old_mount_points(int files)
{
    static const char *const paths[] = {
        "localtime",       "os-release",       "services",      "protocols",
        "mime.types",      "matplotlibrc",     "debconf.conf",  "ssl/cert.pem",
        "ssl/openssl.cnf", "pki/tls/cert.pem", "maven/m2.conf",
    };
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        auto_free char *path = xasprintf("%s/%s", own_etc.source, paths[i]);
        auto_free char *parent = path_parent(path);
        struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
        auto_fd int dir = (int)syscall(SYS_openat2, files, parent, &how, sizeof how);
        struct stat status;
        if (dir >= 0 && fstatat(dir, basename(path), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status.st_mode == S_IFREG && status.st_size == 0)
            unlinkat(dir, basename(path), 0);
    }
}

static int make_etc_directories(int files)
{
    /* Only a sandbox from before /etc was an overlay has files there but no work directory. */
    if (faccessat(files, "etc", F_OK, 0) == 0 && faccessat(files, "etc" WORK_SUFFIX, F_OK, 0) < 0)
        remove_old_mount_points(files);
    remove_directory(files, own_etc.source, WORK_SUFFIX);
    if (make_directory(files, own_etc.source, "") < 0)
        return -1;
    return make_directory(files, own_etc.source, WORK_SUFFIX);
}

int overlay_make_directories(int files)
{
    if (make_etc_directories(files) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LEN(overlays); i++) {
        const char *name = overlays[i].source;
        remove_directory(files, name, WORK_SUFFIX); /* a volatile mount leaves a marker there */
        if (make_directory(files, name, UPPER_SUFFIX) < 0 ||
            make_directory(files, name, WORK_SUFFIX) < 0)
            return -1;
    }
    return 0;
}

int overlay_open_lower_layers(struct inherit_fds *inherited)
{
    for (size_t i = 0; i < ARRAY_LEN(overlays); i++)
        if (inherit_fds_add(inherited, NULL, idmap_clone_shifted(overlays[i].path)) < 0)
            return -1;
    return 0;
}

static int set_directory(int context, const char *key, const struct mount_entry *entry,
                         const char *suffix)
{
    char path[NAME_MAX];
    stpcpy(stpcpy(stpcpy(path, OVERLAY_STAGE "/"), entry->source), suffix);
    return fsconfig(context, FSCONFIG_SET_STRING, key, path, 0);
}

static int add_whiteouts(const struct mount_entry *entry, int lower, const char *top)
{
    const char *name;
    if ((mkdir(WHITEOUTS, 0755) < 0 && errno != EEXIST) || mkdir(top, 0755) < 0)
        return -1;
    auto_fd int layer = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < ARRAY_LEN(replaced_if_private); i++) {
        struct stat status;
        if (!path_is_within(replaced_if_private[i], entry->path))
            continue;
        const char *below = replaced_if_private[i] + strlen(entry->path);
        if (fstatat(lower, below + 1, &status, 0) < 0 || status.st_mode & S_IROTH)
            continue;
        auto_fd int dir = open_parent(layer, below, &name);
        if (dir < 0 || mknodat(dir, name, S_IFCHR, 0) < 0)
            return -1;
    }
    return 0;
}

/* Uses raw system calls, as child.c does. A nonzero fsuid also suspends the file capabilities. */
static void set_file_ids(unsigned id)
{
    syscall(SYS_setfsgid, id);
    syscall(SYS_setfsuid, id);
}

/* The guest's root must own the files of `lower` for apt to replace them, so it could read them
 * whatever their modes. However, an overlay reads its layers with its creator's credentials. An
 * overlay created by an id that owns nothing has the same owners, but only public files can be
 * read through it. */
static int mount_public_view(const struct mount_entry *entry, int lower)
{
    char top[NAME_MAX], layers[2 * NAME_MAX];
    stpcpy(stpcpy(top, WHITEOUTS), entry->source);
    stpcpy(stpcpy(stpcpy(layers, top), ":"), entry->path);
    auto_fd int context = fsopen("overlay", FSOPEN_CLOEXEC);
    if (context < 0 || add_whiteouts(entry, lower, top) < 0 ||
        move_mount(lower, "", AT_FDCWD, entry->path, MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "lowerdir", layers, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "userxattr", NULL, 0) < 0)
        return -1;

    set_file_ids(PUBLIC_READER_ID);
    errno = EPERM;
    bool is_made = syscall(SYS_setfsuid, -1) == PUBLIC_READER_ID &&
                   fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    set_file_ids(0);
    return is_made ? fsmount(context, FSMOUNT_CLOEXEC, NOSUID_NODEV | MOUNT_ATTR_RDONLY) : -1;
}

/* Without "volatile", unmounting would sync the whole underlying file system at every stop. */
static int mount_upper(const struct mount_entry *entry, const char *lower, const char *suffix)
{
    auto_fd int context = fsopen("overlay", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "lowerdir", lower, 0) < 0 ||
        set_directory(context, "upperdir", entry, suffix) < 0 ||
        set_directory(context, "workdir", entry, WORK_SUFFIX) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "userxattr", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "volatile", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, NOSUID_NODEV);
}

int overlay_mount(const struct mount_entry *entry, int lower)
{
    auto_fd int view = mount_public_view(entry, lower);
    if (view < 0 || move_mount(view, "", AT_FDCWD, entry->path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return -1;
    return mount_upper(entry, entry->path, UPPER_SUFFIX);
}

int overlay_mount_writable(const struct mount_entry *entry)
{
    return mount_upper(entry, entry->path + 1, "");
}
