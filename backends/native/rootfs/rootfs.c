#include "backends/native/rootfs/rootfs.h"

#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "backends/native/rootfs/layers.h"
#include "backends/native/rootfs/overlay.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

int rootfs_restrict_mount(int fd, unsigned flags, uint64_t attributes)
{
    struct mount_attr change = { .attr_set = attributes };
    return mount_setattr(fd, "", AT_EMPTY_PATH | flags, &change, sizeof change);
}

int rootfs_clone_mount(int dir, const char *path, uint64_t attributes)
{
    auto_fd int copy = open_tree(dir, path,
                                 OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE |
                                     AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
    return copy < 0 || rootfs_restrict_mount(copy, AT_RECURSIVE, attributes) < 0 ? -1
                                                                                 : take_fd(&copy);
}

static int attach(int mount_fd, int dir, const char *name)
{
    return move_mount(mount_fd, "", dir, name, MOVE_MOUNT_F_EMPTY_PATH);
}

static int clone_bind_mounts(struct rootfs *rootfs)
{
    for (size_t i = 0; i < rootfs->binds->count; i++) {
        const struct mount *mount = &rootfs->binds->mounts[i];
        int *tree = &rootfs->binds->trees[i];
        rootfs->current_path = mount->host_path;
        auto_fd int directory =
            *tree >= 0 ? -1 : open_without_links(mount->host_path, O_PATH | O_DIRECTORY);
        if (directory >= 0)
            *tree = rootfs_clone_mount(directory, "", bind_mount_attributes(mount));
        if (*tree < 0)
            return -1;
    }
    rootfs->current_path = NULL;
    return 0;
}

static int next_lower_layer(const struct inherit_fds *inherited, size_t *next)
{
    while (inherited->options[*next])
        ++*next;
    return inherited->fds[(*next)++];
}

static int collect_lower_layers(struct rootfs *rootfs)
{
    size_t next = 0;
    for (size_t i = 0; i < rootfs->mount_plan->count; i++)
        if (rootfs->mount_plan->entries[i].kind == ENTRY_OVERLAY)
            rootfs->sources[i] = next_lower_layer(rootfs->inherited, &next);
    if (!rootfs->lower)
        return 0;
    if (!rootfs->mapped_lower)
        return rootfs->lower_fd = open(rootfs->lower, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* An overlay needs its layers to be attached. */
    rootfs->lower_fd = next_lower_layer(rootfs->inherited, &next);
    return attach(rootfs->lower_fd, AT_FDCWD, rootfs->lower);
}

int rootfs_clone_host_mounts(struct rootfs *rootfs)
{
    /* Otherwise, mounts that the host makes later would propagate into the sandbox. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return -1;
    for (size_t i = 0; i < rootfs->mount_plan->count; i++) {
        const struct mount_entry *entry = &rootfs->mount_plan->entries[i];
        if (entry->kind != ENTRY_HOST && entry->kind != ENTRY_DEVICE)
            continue;
        /* A read-only mount of a device prevents chmod, but still allows writes. */
        uint64_t attributes = entry->kind == ENTRY_HOST ? NOSUID_NODEV : MOUNT_ATTR_NOSUID;
        rootfs->current_path = entry->path;
        rootfs->sources[i] =
            rootfs_clone_mount(AT_FDCWD, entry->source, attributes | MOUNT_ATTR_RDONLY);
        if (rootfs->sources[i] < 0 && !entry->optional)
            return -1;
    }
    return clone_bind_mounts(rootfs);
}

int rootfs_clone_volumes(struct rootfs *rootfs)
{
    int files = overlay_open_sources(&rootfs->overlays, rootfs->spec);
    if (files < 0 || (rootfs->own_files = rootfs_clone_mount(files, "", NOSUID_NODEV)) < 0 ||
        collect_lower_layers(rootfs) < 0)
        return -1;
    for (size_t i = 0; i < rootfs->mount_plan->count; i++) {
        const struct mount_entry *entry = &rootfs->mount_plan->entries[i];
        if (entry->kind != ENTRY_VOLUME)
            continue;
        rootfs->current_path = entry->path;
        if ((rootfs->sources[i] = rootfs_clone_mount(files, entry->source, NOSUID_NODEV)) < 0)
            return -1;
    }
    rootfs->current_path = NULL;
    return 0;
}

static int make_directory(int dir, const char *name)
{
    return mkdirat(dir, name, 0755) < 0 && errno != EEXIST ? -1 : 0;
}

static bool has_content(int dir, const char *name, const char *wanted)
{
    char content[256];
    auto_fd int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, content, sizeof content);
    return length == (ssize_t)strlen(wanted) && memcmp(content, wanted, strlen(wanted)) == 0;
}

static int place_file(int dir, const char *name, const struct mount_entry *entry)
{
    /* The sandbox's own files may hold an outdated version. */
    if (entry->optional && !has_content(dir, name, entry->source))
        unlinkat(dir, name, 0);
    auto_fd int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0)
        return errno == EEXIST ? 0 : -1;
    return write_all(fd, entry->source, strlen(entry->source));
}

static int make_mount_point(int dir, const char *name, bool is_directory)
{
    if (is_directory)
        return make_directory(dir, name);
    return mknodat(dir, name, S_IFREG, 0) < 0 && errno != EEXIST ? -1 : 0;
}

static int place_link(int dir, const char *name, const struct mount_entry *entry)
{
    return symlinkat(entry->source, dir, name) < 0 && errno != EEXIST ? -1 : 0;
}

static int place_copy(int dir, const char *name, int *source)
{
    auto_fd int copy = take_fd(source);
    struct stat status;
    if (copy < 0 || fstat(copy, &status) < 0 ||
        make_mount_point(dir, name, S_ISDIR(status.st_mode)) < 0)
        return -1;
    return attach(copy, dir, name);
}

/* Mounting by path is safe here: no part of it is a symlink, and no code is running yet. */
static int place_new(int dir, const char *name, const struct mount_entry *entry, const char *type,
                     unsigned long flags)
{
    auto_fd int point = make_directory(dir, name) < 0
                            ? -1
                            : openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (point < 0)
        return -1;
    return mount(type, entry->path + 1, type, flags | MS_NOSUID, entry->source);
}

static int mount_volume(const struct rootfs *rootfs, int dir, const char *name,
                        const struct mount_entry *entry, int *source)
{
    if (!rootfs->lower || strcmp(entry->source, HOME_LAYER) != 0)
        return place_copy(dir, name, source);
    int overlay = overlay_create_home(&rootfs->overlays);
    return overlay < 0 && errno != ENOENT ? -1
                                          : place_copy(dir, name, overlay < 0 ? source : &overlay);
}

/* The second mount of the home is made before anything is mounted below the first, so it has no
 * host files. Only an image with a read-only /home can lack it. */
static int place_volume(const struct rootfs *rootfs, int dir, const char *name,
                        const struct mount_entry *entry, int *source)
{
    if (mount_volume(rootfs, dir, name, entry, source) < 0)
        return -1;
    if (rootfs->spec->has_user_home && streq(entry->source, HOME_LAYER))
        place_copy(dir, GUEST_USER, &(int){ rootfs_clone_mount(dir, name, NOSUID_NODEV) });
    return 0;
}

static int make_read_only(int dir, const char *name)
{
    auto_fd int copy = rootfs_clone_mount(dir, name, MOUNT_ATTR_RDONLY);
    if (copy < 0)
        return errno == ENOENT ? 0 : -1;
    return attach(copy, dir, name);
}

static int cover(int root, int dir, const char *name, const struct mount_entry *entry)
{
    auto_fd int copy = rootfs_clone_mount(root, entry->source + 1, MOUNT_ATTR_RDONLY);
    return copy < 0 ? -1 : attach(copy, dir, name);
}

static int hide(const struct mount_entry *entry)
{
    int flags = MS_RDONLY | MS_NOSUID | MS_NODEV;
    if (mount("tmpfs", entry->path + 1, "tmpfs", (unsigned long)flags, "mode=755") == 0)
        return 0;
    return errno == ENOENT || errno == EACCES ? 0 : -1; /* the guest cannot reach it anyway */
}

static int place(struct rootfs *rootfs, const struct mount_entry *entry, int *source)
{
    if (entry->kind == ENTRY_HIDDEN)
        return hide(entry);
    bool copied =
        entry->kind == ENTRY_HOST || entry->kind == ENTRY_DEVICE || entry->kind == ENTRY_VOLUME;
    const char *name;
    auto_fd int dir = copied && *source < 0 ? -1 : open_parent(rootfs->fd, entry->path, &name);
    if (dir < 0)
        return -1;

    switch (entry->kind) {
    case ENTRY_DIRECTORY:
        return make_directory(dir, name);
    case ENTRY_FILE:
        return place_file(dir, name, entry);
    case ENTRY_LINK:
        return place_link(dir, name, entry);
    case ENTRY_OVERLAY:
        return place_copy(dir, name, &(int){ overlay_mount(entry, &rootfs->overlays, *source) });
    case ENTRY_VOLUME:
        return place_volume(rootfs, dir, name, entry, source);
    case ENTRY_TMPFS:
    case ENTRY_SEALED:
        return place_new(dir, name, entry, "tmpfs", MS_NODEV);
    case ENTRY_DEVPTS:
        return place_new(dir, name, entry, "devpts", MS_NOEXEC);
    case ENTRY_PROC:
        return place_new(dir, name, entry, "proc", MS_NODEV | MS_NOEXEC);
    case ENTRY_READ_ONLY:
        return make_read_only(dir, name);
    case ENTRY_COVER:
        return cover(rootfs->fd, dir, name, entry);
    default:
        return place_copy(dir, name, source);
    }
}

static int place_bind_mount(struct rootfs *rootfs, const struct mount *mount, int *tree)
{
    const char *name;
    rootfs->current_path = mount->path;
    auto_fd int dir = open_parent(rootfs->fd, mount->path, &name);
    return dir < 0 ? -1 : place_copy(dir, name, tree);
}

static int create_root(const struct rootfs *rootfs)
{
    if (rootfs->lower)
        return overlay_create(&rootfs->overlays, ROOT_LAYER, "", rootfs->lower_fd, -1);
    auto_fd int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, NOSUID_NODEV);
}

static int seal(const struct rootfs *rootfs)
{
    for (size_t i = 0; i < rootfs->mount_plan->count; i++) {
        const struct mount_entry *entry = &rootfs->mount_plan->entries[i];
        struct mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY };
        if (entry->kind == ENTRY_SEALED &&
            mount_setattr(rootfs->fd, entry->path + 1, 0, &change, sizeof change) < 0)
            return -1;
    }
    return rootfs->lower ? 0 : rootfs_restrict_mount(rootfs->fd, 0, MOUNT_ATTR_RDONLY);
}

int rootfs_build(struct rootfs *rootfs)
{
    rootfs->fd = create_root(rootfs);
    if (rootfs->fd < 0 || attach(rootfs->fd, AT_FDCWD, "/") < 0 || fchdir(rootfs->fd) < 0)
        return -1;

    umask(022);
    for (size_t i = 0; i < rootfs->mount_plan->count; i++) {
        const struct mount_entry *entry = &rootfs->mount_plan->entries[i];
        rootfs->current_path = entry->path;
        if (place(rootfs, entry, &rootfs->sources[i]) < 0 && !entry->optional)
            return -1;
    }
    for (size_t i = 0; i < rootfs->binds->count; i++)
        if (place_bind_mount(rootfs, &rootfs->binds->mounts[i], &rootfs->binds->trees[i]) < 0)
            return -1;
    rootfs->current_path = NULL;
    return seal(rootfs);
}

int rootfs_enter(struct rootfs *rootfs)
{
    /* pivot_root(".", ".") stacks the old root on top of the new one, where it can be unmounted. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return -1;
    return chdir("/");
}
