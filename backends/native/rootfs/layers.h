/* Each sandbox has a writable system of its own, made of overlays whose upper directories are among
 * its files. Nothing ever reaches the host's.
 *
 * - The root directory, with /etc and /var, is an overlay of root_view.h or of an image.
 * - The host's directories in `system_layers` start as read-only mounts. At the first use of sudo
 * or apt, late_layers.h mounts an overlay on each.
 * - /var/lib gets an overlay of its own at the same time.
 * - Under a root server, code writes to /usr without asking, so overlay.h mounts the layers that
 *   are marked `is_eager` at the launch.
 * - A snapshot's child may have shared packages as further lower layers, and then an overlay on its
 *   home too.
 *
 * This module has the stored side: the upper directories, and what invalidates them. Its functions
 * run in the server, and take the sandbox's directory. */
#pragma once

#include "archive/system_layers.h"
#include "backends/native/rootfs/mount_plan.h"

/* The overlay on the home directory, in a sandbox that shares packages. Its upper directory is the
 * ordinary one. */
#define HOME_LAYER "home"

/* Whether the plan mounts the host's directory at the layer's path, read-only. */
bool layer_is_read_only(const struct system_layer *layer, const struct mount_plan *plan);

/* Creates a layer's directories, ready for a mount. Returns -1 with errno. */
int layer_make_directories(int files, const char *name, bool shifted);
int layer_make_work_directory(int files, const char *name, bool shifted);
bool layer_exists(int files, const char *name);

/* The same for SERVICE_DATA_LAYER, which takes over what the root layer has there. */
int layers_split_service_data(int files, bool shifted);

/* After a stop, removes the work directories, which even their owner could not delete with rm -r.
 */
void layers_clean_up(const char *files_path);

/* Moves the /etc and /var that release 0.1.0 stored into the root layer. Returns -1 with errno. */
int layers_migrate(int files);

/* Installed packages are valid only on the system that they were installed on. A stamp names that:
 * an image's id, or the result of layers_host_stamp, which the caller frees. */
char *layers_host_stamp(void);
void layers_set_stamp(int files, const char *stamp);
bool layers_are_stale(int files, const char *stamp);

enum stale_outcome {
    STALE_NOTHING,
    STALE_SET_ASIDE,
    STALE_FAILED, /* some are still in place, and the next start tries again */
};

/* If the layers have another stamp, moves their files to old-system among the sandbox's logs. They
 * are not deleted, since only dpkg's database tells a package's files from the user's, and the
 * server does not read what code wrote. sudo's wrapper prunes them. No process of the sandbox may
 * be running. */
enum stale_outcome layers_set_aside_if_stale(int files, const char *stamp, bool shifted);
