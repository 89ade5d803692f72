/* Mounts the overlays that layers.h describes. Unless a function says otherwise, it runs between
 * clone and exec, and returns a detached mount, or -1 with errno. */
#pragma once

#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/mount_plan.h"

/* Stacks the layer `name`, whose directories are in `files`, on one or two lower directories.
 * `bottom` may be -1. All must be in the caller's mount namespace. */
int overlay_create(int files, const char *name, int top, int bottom);

/* For an ENTRY_OVERLAY, with the host's root still as /. `lower` is the detached mount that
 * overlay_open_lower_layers has opened. */
int overlay_mount(const struct mount_entry *entry, int files, int lower);

/* The rest runs in the server. This derives a root server's plan, with the eager layers, from the
 * plain one. It stays empty if the host is unsuitable. */
void overlay_plan(struct mount_plan *overlay_plan, const struct mount_plan *plain);

/* Opens the lower layer of each ENTRY_OVERLAY, in order. Returns -1 with errno. */
int overlay_open_lower_layers(const struct mount_plan *plan, struct inherit_fds *inherited);

/* An overlay cannot show a mount below its lower directory. */
bool overlay_has_mount_below(const char *directory);
