#include "backends/native/rootfs/late_layers.h"

#include <sched.h>
#include <stdio.h>

#include "backends/native/process/spawn.h"
#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/layers.h"
#include "backends/native/rootfs/overlay.h"
#include "backends/native/rootfs/skeleton.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

struct task {
    const struct late_layers *late;
    const char *skeleton;
};

bool late_layers_exist(int files, const struct mount_plan *plan)
{
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        if (layer_is_read_only(layer, plan) && layer_exists(files, layer->name))
            return true;
    return layer_exists(files, SERVICE_DATA_LAYER);
}

static int create_overlay(const struct system_layer *layer, const struct overlay_sources *sources,
                          int skeleton)
{
    auto_fd int top = openat(skeleton, layer->path + 1, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd int host = open(layer->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return top < 0 || host < 0 ? -1 : overlay_create(sources, layer->name, layer->path, top, host);
}

static int attach(int mount, const char *path)
{
    auto_fd int target = open_without_links(path, O_PATH);
    return target < 0 ? 0
                      : move_mount(mount, "", target, "",
                                   MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

/* Runs in a clone of the server, outside the sandbox's pid namespace, so code cannot see or signal
 * it. The overlays are created in a copy of the host's mount namespace, where their layers are.
 * None is attached unless all exist. */
static int mount_all(void *ctx)
{
    const struct task *task = ctx;
    const struct late_layers *late = task->late;
    if (setns(late->pidfd, CLONE_NEWUSER) < 0 || unshare(CLONE_NEWNS) < 0)
        return -1;
    struct overlay_sources sources;
    int files = overlay_open_sources(&sources, late->spec);
    int skeleton = open(task->skeleton, O_PATH | O_DIRECTORY);
    if (files < 0 || skeleton < 0 || (late->shifted && idmap_become_guest_root() < 0))
        return -1;

    int mounts[LAYER_COUNT];
    for (size_t i = 0; i < LAYER_COUNT; i++) {
        mounts[i] = -1;
        if (layer_is_read_only(&system_layers[i], late->plan) &&
            (mounts[i] = create_overlay(&system_layers[i], &sources, skeleton)) < 0)
            return -1;
    }
    if (setns(late->pidfd, CLONE_NEWNS) < 0)
        return -1;
    for (size_t i = 0; i < LAYER_COUNT; i++)
        if (mounts[i] >= 0 && attach(mounts[i], system_layers[i].path) < 0)
            return -1;
    return 0;
}

static const char *find_mount_below(const struct launch_spec *spec, const char *path)
{
    for (size_t i = 0; i < spec->mount_count; i++)
        if (path_is_within(spec->mounts[i].path, path))
            return spec->mounts[i].path;
    return NULL;
}

static int check_layer(const struct late_layers *late, const struct system_layer *layer,
                       struct error *err)
{
    const char *mount = find_mount_below(late->spec, layer->path);
    if (mount)
        return fail(err, ERR_UNAVAILABLE,
                    "%s is read-only, because a writable one would hide the mount at %.300s. "
                    "Create a sandbox that has it elsewhere.",
                    layer->path, mount);
    if (overlay_has_mount_below(layer->path))
        return fail(err, ERR_UNAVAILABLE,
                    "%s is read-only, because the host has a mount below it, which rules out an "
                    "overlay. Install the packages on the host, or use an image.",
                    layer->path);
    return 0;
}

static int fail_to_mount(struct error *err)
{
    return fail(err, error_code_for_errno(errno),
                "/usr is read-only, because its overlay could not be set up: %m. Free some space "
                "in the server's state directory, or see `sandpit doctor`.");
}

int late_layers_mount(const struct late_layers *late, struct view *skeleton, struct error *err)
{
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        if (layer_is_read_only(layer, late->plan) && check_layer(late, layer, err) < 0)
            return -1;

    auto_free char *stamp = layers_host_stamp();
    auto_fd int files = open(late->spec->files, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (files < 0 ||
        skeleton_open(skeleton, late->spec->host->state_dir, late->plan, late->shifted) < 0)
        return fail_to_mount(err);
    layers_set_stamp(files, stamp);
    for (const struct system_layer *layer = system_layers; layer < system_layers + LAYER_COUNT;
         layer++)
        if (layer_is_read_only(layer, late->plan) &&
            layer_make_directories(files, layer->name, late->shifted) < 0)
            return fail_to_mount(err);
    return spawn_and_wait(mount_all, &(struct task){ late, skeleton->path }) < 0
               ? fail_to_mount(err)
               : 0;
}

/* Service data */

struct service_data_task {
    const struct late_layers *late;
    const char *lower;
    int mapped_lower; /* an id-mapped clone of it, or -1 */
};

/* Runs as mount_all does. The package database is a mount below, and must stay on top. */
static int mount_service_data(void *ctx)
{
    const struct service_data_task *task = ctx;
    const struct late_layers *late = task->late;
    struct overlay_sources sources;
    if (setns(late->pidfd, CLONE_NEWUSER) < 0 || unshare(CLONE_NEWNS) < 0 ||
        overlay_open_sources(&sources, late->spec) < 0 ||
        (task->mapped_lower >= 0 && attach(task->mapped_lower, task->lower) < 0))
        return -1;
    int lower = open_without_links(task->lower, O_PATH | O_DIRECTORY);
    if (lower < 0 || (late->shifted && idmap_become_guest_root() < 0))
        return -1;
    int overlay = overlay_create(&sources, SERVICE_DATA_LAYER, SERVICE_DATA, lower, -1);
    if (overlay < 0 || setns(late->pidfd, CLONE_NEWNS) < 0)
        return -1;
    int database = is_mount_point(AT_FDCWD, PACKAGE_DATABASE)
                       ? open_tree(AT_FDCWD, PACKAGE_DATABASE, OPEN_TREE_CLONE | AT_RECURSIVE)
                       : -1;
    if (attach(overlay, SERVICE_DATA) < 0)
        return -1;
    return database < 0 ? 0 : attach(database, PACKAGE_DATABASE);
}

int late_layers_mount_service_data(const struct late_layers *late, struct error *err)
{
    auto_free char *lower = xasprintf("%s" SERVICE_DATA, late->root_lower);
    auto_fd int exists = open_without_links(lower, O_PATH | O_DIRECTORY);
    if (exists < 0 || find_mount_below(late->spec, SERVICE_DATA))
        return 0;
    auto_fd int files = open(late->spec->files, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool is_mapped = late->is_image && late->shifted;
    auto_fd int mapped =
        is_mapped ? idmap_clone_as_owner(lower, NOSUID_NODEV | MOUNT_ATTR_RDONLY) : -1;
    if (files < 0 || (is_mapped && mapped < 0) ||
        layers_split_service_data(files, late->shifted) < 0 ||
        spawn_and_wait(mount_service_data, &(struct service_data_task){ late, lower, mapped }) < 0)
        return fail(err, error_code_for_errno(errno),
                    "The overlay for " SERVICE_DATA
                    " could not be set up: %m. Free some space in the "
                    "server's state directory, or see `sandpit doctor`.");
    return 0;
}
