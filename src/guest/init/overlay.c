#include "guest/init/overlay.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "archive/remove.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/init/isolation_detect.h"
#include "guest/system/image_files.h"
#include "os/fd.h"

#define FLAGS (MS_NOSUID | MS_NODEV)

struct overlays {
    const struct overlay_target *target;
    uint64_t memory;
    char *layers; /* the directory for the upper layers */
    bool is_in_memory;
    json_t *mounts;
};

static int module = -1;

void overlay_use_module(int fd)
{
    module = fd;
}

/* /proc/self does not exist afterwards, because this process is not in the sandbox's pid
 * namespace. */
static int enter_sandbox(struct overlays *overlays)
{
    const struct overlay_target *target = overlays->target;
    overlays->mounts = system_mount_points(target->agent);
    if (!overlays->mounts || (target->users >= 0 && setns(target->users, CLONE_NEWUSER) < 0))
        return -1;
    return setns(target->mounts, CLONE_NEWNS);
}

static int keep_layers_on_disk(const struct overlays *overlays)
{
    if (mount(overlays->layers, overlays->layers, NULL, MS_BIND, NULL) < 0)
        return -1;
    return mount(NULL, overlays->layers, NULL, MS_REMOUNT | MS_BIND | FLAGS, NULL);
}

static int keep_layers_in_memory(struct overlays *overlays)
{
    auto_free char *options = xasprintf("mode=700,size=%" PRIu64, overlays->memory / 2);
    overlays->is_in_memory = true;
    return mount("tmpfs", overlays->layers, "tmpfs", FLAGS, options);
}

static int mount_overlay(const struct overlays *overlays, const char *path, mode_t mode)
{
    auto_free char *upper = xasprintf("%s%s", overlays->layers, path);
    auto_free char *work = xasprintf("%s-work", upper);
    auto_free char *options = xasprintf("lowerdir=%s,upperdir=%s,workdir=%s%s", path, upper, work,
                                        overlays->target->users >= 0 ? ",userxattr" : "");
    if (mkdir(upper, mode) < 0 || mkdir(work, 0700) < 0)
        return -1;
    return mount("overlay", path, "overlay", FLAGS, options);
}

/* The working directory is the one that the overlay has covered, so relative paths still lead to
 * its mounts. Moving one takes those below it along. gVisor can only bind them. */
static int move_mounts_up(const struct overlays *overlays, const char *top)
{
    const char *path;
    json_t *ignored;
    json_object_foreach (overlays->mounts, path, ignored) {
        if (!path_is_within(path, top) || streq(path, top))
            continue;
        const char *covered = path + strlen(top) + 1;
        if (is_mount_point(AT_FDCWD, covered) && mount(covered, path, NULL, MS_MOVE, NULL) < 0 &&
            mount(covered, path, NULL, MS_BIND | MS_REC, NULL) < 0)
            return -1;
    }
    return 0;
}

/* Not every file system can hold an upper layer. A provider's root may be an overlay itself. */
static int cover(struct overlays *overlays, const char *name)
{
    auto_free char *path = xasprintf("/%s", name);
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return 0;
    if (chdir(path) < 0)
        return -1;
    if (mount_overlay(overlays, path, status.st_mode) < 0 &&
        (overlays->is_in_memory || keep_layers_in_memory(overlays) < 0 ||
         mount_overlay(overlays, path, status.st_mode) < 0))
        return -1;
    return move_mounts_up(overlays, path);
}

static int cover_all(struct overlays *overlays)
{
    if (module >= 0)
        syscall(SYS_finit_module, module, "", 0);
    isolation_detect();
    tree_remove(AT_FDCWD, overlays->layers, NULL); /* a microVM's disk has those of its last run */
    if (mkdir(overlays->layers, 0700) < 0 || enter_sandbox(overlays) < 0 ||
        (guest.is_in_gvisor ? keep_layers_in_memory(overlays) : keep_layers_on_disk(overlays)) < 0)
        return -1;
    for (const char *const *name = system_top_directories; *name; name++)
        if (cover(overlays, *name) < 0)
            return -1;
    return 0;
}

static struct error mount_overlays(const struct overlay_target *target, const json_t *config)
{
    auto_free char *directory = path_parent(json_get_string(config, "files", ""));
    auto_free char *layers = xasprintf("%s/layers", directory);
    struct overlays overlays = { target, .layers = layers,
                                 .memory = json_get_count(config, "memory", 0) };
    struct error err = { 0 };
    if (cover_all(&overlays) < 0)
        error_set(&err, ERR_UNAVAILABLE,
                  "The system is read-only here, because an overlay cannot be mounted: %m. Use an "
                  "image that has the packages%s.",
                  guest.is_in_vm && errno == ENODEV
                      ? ", or give the server a kernel with overlayfs, as scripts/vm-kernel does"
                      : "");
    json_decref(overlays.mounts);
    return err;
}

/* There is only one attempt, which is made before code can write to any of these directories. So
 * code cannot redirect a mount with a symlink. */
void overlay_serve(int socket, const struct overlay_target *target, const json_t *config)
{
    int last = MAX(MAX(socket, module), MAX(target->users, target->mounts));
    for (int fd = STDERR_FILENO + 1; fd < last; fd++)
        if (fd != socket && fd != module && fd != target->users && fd != target->mounts)
            close(fd);
    closefrom(last + 1);

    if (read(socket, &(char){ 0 }, 1) != 1)
        return;
    struct error result = mount_overlays(target, config);
    while (write_all(socket, &result, sizeof result) == 0 && read(socket, &(char){ 0 }, 1) == 1)
        ;
}
