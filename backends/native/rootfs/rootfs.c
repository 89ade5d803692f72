#include "backends/native/rootfs/rootfs.h"

#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "backends/native/rootfs/overlay.h"
#include "os/fd.h"

int root_restrict_mount(int fd, unsigned flags, uint64_t attributes)
{
    struct mount_attr change = { .attr_set = attributes };
    return mount_setattr(fd, "", AT_EMPTY_PATH | flags, &change, sizeof change);
}

int root_copy_mount(int dir, const char *path, uint64_t attributes)
{
    auto_fd int copy = open_tree(dir, path,
                                 OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE |
                                     AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
    return copy < 0 || root_restrict_mount(copy, AT_RECURSIVE, attributes) < 0 ? -1
                                                                               : take_fd(&copy);
}

static int attach(int mount_fd, int dir, const char *name)
{
    return move_mount(mount_fd, "", dir, name, MOVE_MOUNT_F_EMPTY_PATH);
}

static int gather_shared(struct root *root)
{
    for (size_t i = 0; i < root->shared->count; i++) {
        const struct mount *mount = &root->shared->mounts[i];
        int *tree = &root->shared->trees[i];
        root->at = mount->host_path;
        auto_fd int directory =
            *tree >= 0 ? -1 : open_without_links(mount->host_path, O_PATH | O_DIRECTORY);
        if (directory >= 0)
            *tree = root_copy_mount(directory, "", shared_attributes(mount));
        if (*tree < 0)
            return -1;
    }
    root->at = NULL;
    return 0;
}

static int gather_layers(struct root *root, int files)
{
    const struct handover *handover = root->handover;
    size_t next = 0;
    root->stage = -1;
    for (size_t i = 0; i < root->layout->count; i++) {
        if (root->layout->entries[i].kind != ENTRY_LAYERED)
            continue;
        while (handover->options[next])
            next++;
        root->sources[i] = handover->fds[next++];
    }
    return next == 0 ? 0 : (root->stage = root_copy_mount(files, "", INERT));
}

int root_gather_hosts(struct root *root)
{
    /* Else mounts that the host makes later would show up inside. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return -1;
    for (size_t i = 0; i < root->layout->count; i++) {
        const struct entry *entry = &root->layout->entries[i];
        if (entry->kind != ENTRY_HOST && entry->kind != ENTRY_DEVICE)
            continue;
        /* On a device, read-only stops chmod and not writes. */
        uint64_t attributes = entry->kind == ENTRY_HOST ? INERT : MOUNT_ATTR_NOSUID;
        root->at = entry->path;
        root->sources[i] = root_copy_mount(AT_FDCWD, entry->source, attributes | MOUNT_ATTR_RDONLY);
        if (root->sources[i] < 0 && !entry->optional)
            return -1;
    }
    return gather_shared(root);
}

int root_gather_own(struct root *root)
{
    auto_fd int files = open(root->files, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (files < 0 || (root->own_files = root_copy_mount(files, "", INERT)) < 0 ||
        gather_layers(root, files) < 0)
        return -1;
    for (size_t i = 0; i < root->layout->count; i++) {
        const struct entry *entry = &root->layout->entries[i];
        if (entry->kind != ENTRY_KEPT)
            continue;
        root->at = entry->path;
        if ((root->sources[i] = root_copy_mount(files, entry->source, INERT)) < 0)
            return -1;
    }
    root->at = NULL;
    return 0;
}

static int make_directory(int dir, const char *name)
{
    return mkdirat(dir, name, 0755) < 0 && errno != EEXIST ? -1 : 0;
}

static int place_file(int dir, const char *name, const struct entry *entry)
{
    if (entry->optional) /* a stale one may be in a folder that is kept */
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

static int place_link(int dir, const char *name, const struct entry *entry)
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

/* These go only on folders of the fresh root, where nobody can have planted a link. */
static int place_new(int dir, const char *name, const struct entry *entry, const char *type,
                     unsigned long flags)
{
    if (make_directory(dir, name) < 0)
        return -1;
    return mount(type, entry->path + 1, type, flags | MS_NOSUID, entry->source);
}

static int seal(int dir, const char *name)
{
    auto_fd int copy = root_copy_mount(dir, name, MOUNT_ATTR_RDONLY);
    if (copy < 0)
        return errno == ENOENT ? 0 : -1;
    return attach(copy, dir, name);
}

static int hide(const struct entry *entry)
{
    int flags = MS_RDONLY | MS_NOSUID | MS_NODEV;
    if (mount("tmpfs", entry->path + 1, "tmpfs", (unsigned long)flags, "mode=755") == 0)
        return 0;
    return errno == ENOENT || errno == EACCES ? 0 : -1; /* out of the guest's reach as it is */
}

static int place(struct root *root, const struct entry *entry, int *source)
{
    if (entry->kind == ENTRY_HIDDEN)
        return hide(entry);
    bool copied =
        entry->kind == ENTRY_HOST || entry->kind == ENTRY_DEVICE || entry->kind == ENTRY_KEPT;
    const char *name;
    auto_fd int dir = copied && *source < 0 ? -1 : open_parent(root->fd, entry->path, &name);
    if (dir < 0)
        return -1;

    switch (entry->kind) {
    case ENTRY_DIRECTORY:
        return make_directory(dir, name);
    case ENTRY_FILE:
        return place_file(dir, name, entry);
    case ENTRY_LINK:
        return place_link(dir, name, entry);
    case ENTRY_LAYERED:
        return place_copy(dir, name, &(int){ layers_mount(entry, *source) });
    case ENTRY_TMPFS:
        return place_new(dir, name, entry, "tmpfs", MS_NODEV);
    case ENTRY_DEVPTS:
        return place_new(dir, name, entry, "devpts", MS_NOEXEC);
    case ENTRY_PROC:
        return place_new(dir, name, entry, "proc", MS_NODEV | MS_NOEXEC);
    case ENTRY_SEALED:
        return seal(dir, name);
    default:
        return place_copy(dir, name, source);
    }
}

void root_furnish(int files, const struct entry *entry)
{
    const char *name;
    struct stat status = { .st_mode = S_IFDIR };
    if (entry->kind == ENTRY_HOST && stat(entry->source, &status) < 0)
        return;
    auto_fd int dir = open_parent(files, entry->path, &name);
    if (entry->kind == ENTRY_FILE && !entry->optional)
        place_file(dir, name, entry);
    else if (entry->kind == ENTRY_LINK)
        place_link(dir, name, entry);
    else if (entry->kind != ENTRY_FILE)
        make_mount_point(dir, name, S_ISDIR(status.st_mode));
}

static int place_shared(struct root *root, const struct mount *mount, int *tree)
{
    const char *name;
    root->at = mount->path;
    auto_fd int dir = open_parent(root->fd, mount->path, &name);
    return dir < 0 ? -1 : place_copy(dir, name, tree);
}

int root_build(struct root *root)
{
    auto_fd int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    root->fd = fsmount(context, FSMOUNT_CLOEXEC, INERT);
    if (root->fd < 0 || attach(root->fd, AT_FDCWD, "/") < 0 || fchdir(root->fd) < 0)
        return -1;

    if (root->stage >= 0 && attach(root->stage, AT_FDCWD, LAYERS_STAGE) < 0)
        return -1;

    umask(022);
    for (size_t i = 0; i < root->layout->count; i++) {
        const struct entry *entry = &root->layout->entries[i];
        root->at = entry->path;
        if (place(root, entry, &root->sources[i]) < 0 && !entry->optional)
            return -1;
    }
    for (size_t i = 0; i < root->shared->count; i++)
        if (place_shared(root, &root->shared->mounts[i], &root->shared->trees[i]) < 0)
            return -1;
    root->at = NULL;
    return root_restrict_mount(root->fd, 0, MOUNT_ATTR_RDONLY);
}

int root_enter(struct root *root)
{
    /* The old root lands on top of the new one, from where it can be detached. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return -1;
    return chdir("/");
}
