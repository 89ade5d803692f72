/* A writable system for the sandboxes of a root server, so that apt works inside. What code changes
 * in /usr, /etc and /var goes to the sandbox's own folders, and the host's stay as they are.
 * A layer here is such an overlay mount, not one of the layers of docs/security.md. */
#pragma once

#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/mount_plan.h"

#define PACKAGE_DATABASE "/var/lib/dpkg"
#define LIBRARY_CACHE "/etc/ld.so.cache"

/* Makes the layout from the plain one. It stays empty if this host cannot have it. */
void overlay_plan(struct mount_plan *overlay_plan, const struct mount_plan *plain);

/* In the server, before the sandbox's folders are made. They describe one state of the host's
 * packages, and are removed if that has changed. True if an installation was lost by that. */
bool overlay_drop_if_stale(int files);

/* In the server: the folders for each layer's changes, and the host's part of each. They return -1
 * and set errno. */
int overlay_make_directories(int files);
int overlay_open_lower_layers(struct inherit_fds *inherited);

/* Whether the path is the same within the sandbox's folder on the host, as those in /etc are. */
bool overlay_is_in_system_volume(const char *path);

/* Between clone and exec, with the host's root as / and the new one as the working directory.
 * Returns a detached mount, or -1 with errno. */
int overlay_mount(const struct mount_entry *entry, int lower);

/* Where the sandbox's folders must be attached for that. Any folder of the host's would do. */
#define OVERLAY_STAGE "/dev"
