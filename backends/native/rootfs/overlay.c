/* An eager layer is a stack of three mounts:
 *
 * 1. An id-mapped, read-only clone of the host's directory, in which the guest's root owns what
 *    the host's root owns.
 * 2. The public view: a read-only overlay of that clone, through which only world-readable files
 *    can be read.
 * 3. The writable overlay, whose upper directory is among the sandbox's files.
 *
 * Code must only ever see the third. Through the first it could read the host's private files. */
#include "backends/native/rootfs/overlay.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/layers.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* A tmpfs is mounted here for each public view, to hold its whiteouts. That happens in the copy of
 * the host's mounts, so any host directory would do. */
#define WHITEOUTS "/dev"

/* Paths that package managers must write, but that may be private on the host. Whiteouts hide
 * those. */
static const char *const replaced_if_private[] = {
    PACKAGE_DATABASE "/lock",
    PACKAGE_DATABASE "/lock-frontend",
    PACKAGE_DATABASE "/triggers/Lock",
    "/usr/share/polkit-1/rules.d",
};

bool overlay_has_mount_below(const char *directory)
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

void overlay_plan(struct mount_plan *overlay_plan, const struct mount_plan *plain)
{
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        if (layer->is_eager &&
            (!layer_is_read_only(layer, plain) || overlay_has_mount_below(layer->path)))
            return;

    for (size_t i = 0; i < plain->count; i++) {
        struct mount_entry entry = plain->entries[i];
        for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
             layer++)
            if (layer->is_eager && streq(layer->path, entry.path))
                entry = (struct mount_entry){ ENTRY_OVERLAY, layer->path, layer->name, false };
        mount_plan_append(overlay_plan, entry);
    }
    static glob_t python;
    mount_plan_protect_python(overlay_plan, "", &python);
}

int overlay_open_lower_layers(const struct mount_plan *plan, struct inherit_fds *inherited)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->entries[i].kind == ENTRY_OVERLAY &&
            inherit_fds_add(inherited, NULL, idmap_clone_shifted(plan->entries[i].path)) < 0)
            return -1;
    return 0;
}

/* Directories are named by descriptor. Their paths may have characters that overlayfs treats
 * specially, and the guest's root may not search them. Returns the end of the text. */
static char *append_descriptor_path(char *text, int fd)
{
    char digits[16] = "", *first = digits + sizeof digits - 1;
    do
        *--first = (char)('0' + fd % 10);
    while ((fd /= 10) > 0);
    return stpcpy(stpcpy(text, "/proc/self/fd/"), first);
}

/* A running guest agent could replace the directory with a symlink. */
static int open_layer_directory(int files, const char *name, const char *suffix)
{
    char path[NAME_MAX];
    stpcpy(stpcpy(path, name), suffix);
    return openat(files, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

#define MAX_LOWER 4

/* Skips the descriptors that are -1. */
static int set_directories(int context, const char *key, const int *fds, size_t count)
{
    char paths[MAX_LOWER * 32], *end = paths;
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            end = append_descriptor_path(stpcpy(end, end > paths ? ":" : ""), fds[i]);
    return fsconfig(context, FSCONFIG_SET_STRING, key, paths, 0);
}

int overlay_open_sources(struct overlay_sources *sources, const struct launch_spec *spec)
{
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    const char *packages = spec->shared[SHARED_PACKAGES];
    char base[sizeof spec->report->base_system] = "";
    sources->packages = packages ? open(packages, flags) : -1;
    sources->packages_fit_base =
        readlinkat(sources->packages, PACKAGES_BASE, base, sizeof base - 1) > 0 &&
        streq(base, spec->report->base_system);
    return sources->files = open(spec->files, flags);
}

/* A snapshot made these trees, so no symlink in them is followed. */
static int open_shared_layer(const struct overlay_sources *sources, const char *layer,
                             const char *path)
{
    char joined[NAME_MAX];
    if (sources->packages < 0 || (streq(layer, PACKAGES_SYSTEM) && !sources->packages_fit_base))
        return -1;
    stpcpy(stpcpy(joined, layer), path);
    return open_without_links_at(sources->packages, joined, O_PATH | O_DIRECTORY);
}

/* Unless an overlay is volatile, unmounting it syncs the whole underlying file system. */
static int mount_layers(const struct overlay_sources *sources, const char *name, bool is_volatile,
                        const int lower[static MAX_LOWER])
{
    const char *suffix = streq(name, HOME_LAYER) ? "" : UPPER_SUFFIX;
    auto_fd int upper = open_layer_directory(sources->files, name, suffix);
    auto_fd int work = open_layer_directory(sources->files, name, WORK_SUFFIX);
    auto_fd int context = upper < 0 || work < 0 ? -1 : fsopen("overlay", FSOPEN_CLOEXEC);
    if (context < 0 || set_directories(context, "lowerdir", lower, MAX_LOWER) < 0 ||
        set_directories(context, "upperdir", &upper, 1) < 0 ||
        set_directories(context, "workdir", &work, 1) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "userxattr", NULL, 0) < 0 ||
        (is_volatile && fsconfig(context, FSCONFIG_SET_FLAG, "volatile", NULL, 0) < 0) ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, NOSUID_NODEV);
}

int overlay_create(const struct overlay_sources *sources, const char *name, const char *path,
                   int top, int bottom)
{
    auto_fd int system = open_shared_layer(sources, PACKAGES_SYSTEM, path);
    auto_fd int portable = open_shared_layer(sources, PACKAGES_PORTABLE, path);
    return mount_layers(sources, name, !streq(name, SERVICE_DATA_LAYER),
                        (int[]){ system, portable, top, bottom });
}

/* Databases live in the home directory, so fsync must work there. */
int overlay_create_home(const struct overlay_sources *sources)
{
    errno = ENOENT;
    auto_fd int shared = open_shared_layer(sources, PACKAGES_HOME, "");
    return shared < 0 ? -1
                      : mount_layers(sources, HOME_LAYER, false, (int[]){ shared, -1, -1, -1 });
}

/* Returns the directory that has them. */
static int make_whiteouts(const struct mount_entry *entry, int lower)
{
    const char *name;
    if (mount("tmpfs", WHITEOUTS, "tmpfs", 0, "mode=755") < 0)
        return -1;
    auto_fd int layer = open(WHITEOUTS, O_PATH | O_DIRECTORY | O_CLOEXEC);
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
    return take_fd(&layer);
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
    auto_fd int whiteouts = make_whiteouts(entry, lower);
    auto_fd int context = whiteouts < 0 ? -1 : fsopen("overlay", FSOPEN_CLOEXEC);
    if (context < 0 || move_mount(lower, "", AT_FDCWD, entry->path, MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        set_directories(context, "lowerdir", (int[]){ whiteouts, lower }, 2) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "userxattr", NULL, 0) < 0)
        return -1;

    set_file_ids(PUBLIC_READER_ID);
    errno = EPERM;
    bool is_made = syscall(SYS_setfsuid, -1) == PUBLIC_READER_ID &&
                   fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    set_file_ids(0);
    return is_made ? fsmount(context, FSMOUNT_CLOEXEC, NOSUID_NODEV | MOUNT_ATTR_RDONLY) : -1;
}

int overlay_mount(const struct mount_entry *entry, const struct overlay_sources *sources, int lower)
{
    auto_fd int view = mount_public_view(entry, lower);
    if (view < 0 || move_mount(view, "", AT_FDCWD, entry->path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return -1;
    return overlay_create(sources, entry->source, entry->path, view, -1);
}
