/* Gives a root server's sandboxes a writable system, so that apt works. Changes to /usr, /etc
 * and /var go to the sandbox's own directories, and never reach the host's. */
#pragma once

#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/mount_plan.h"

#define PACKAGE_DATABASE "/var/lib/dpkg"
#define LIBRARY_CACHE "/etc/ld.so.cache"

/* Derives a mount plan with overlays from the plain one. It stays empty if the host is
 * unsuitable. */
void overlay_plan(struct mount_plan *overlay_plan, const struct mount_plan *plain);

/* Upper layers are valid for only one state of the host's packages. This removes them if that
 * state has changed, and returns true if something installed was lost. Call it in the server,
 * before creating the sandbox's directories. */
bool overlay_drop_if_stale(int files);

/* These run in the server, and return -1 with errno. The first creates each overlay's upper and
 * work directories. The second opens its lower layer. */
int overlay_make_directories(int files);
int overlay_open_lower_layers(struct inherit_fds *inherited);

/* Call this between clone and exec, with the host's root as / and the new root as the working
 * directory. Returns a detached mount, or -1 with errno. */
int overlay_mount(const struct mount_entry *entry, int lower);

/* The same for an ENTRY_WRITABLE, whose lower layer is already in the new root. */
int overlay_mount_writable(const struct mount_entry *entry);

/* Where overlay_mount expects the sandbox's directory to be mounted. Any host directory would
 * do. */
#define OVERLAY_STAGE "/dev"
