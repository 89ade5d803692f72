/* Mounts the overlays that layers.h describes. Unless a function says otherwise, it runs between
 * clone and exec, and returns a detached mount, or -1 with errno. */
#pragma once

#include "backends/backend.h"
#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/mount_plan.h"

/* Where a sandbox's own layers are. Both must be in the caller's mount namespace. */
struct overlay_sources {
    int files;
    int packages;           /* its SHARED_PACKAGES, or -1 */
    bool packages_fit_base; /* so that PACKAGES_SYSTEM is used */
};

/* Opens them, while the server's paths are still accessible. */
int overlay_open_sources(struct overlay_sources *sources, const struct launch_spec *spec);

/* Stacks the layer `name`, which is for the directory `path`, on the shared packages and then on
 * one or two lower directories. `bottom` may be -1. */
int overlay_create(const struct overlay_sources *sources, const char *name, const char *path,
                   int top, int bottom);

/* Fails with ENOENT if no packages in the home directory are shared. */
int overlay_create_home(const struct overlay_sources *sources);

/* For an ENTRY_OVERLAY, with the host's root still as /. `lower` is the detached mount that
 * overlay_open_lower_layers has opened. */
int overlay_mount(const struct mount_entry *entry, const struct overlay_sources *sources,
                  int lower);

/* The rest runs in the server. This derives a root server's plan, with the eager layers, from the
 * plain one. It stays empty if the host is unsuitable. */
void overlay_plan(struct mount_plan *overlay_plan, const struct mount_plan *plain);

/* Opens the lower layer of each ENTRY_OVERLAY, in order. Returns -1 with errno. */
int overlay_open_lower_layers(const struct mount_plan *plan, struct inherit_fds *inherited);

/* An overlay cannot show a mount below its lower directory. */
bool overlay_has_mount_below(const char *directory);
