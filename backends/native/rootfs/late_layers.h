/* Makes the host's directories writable in a running sandbox, by mounting an overlay on each from
 * outside. layers.h has the overview. */
#pragma once

#include "backends/backend.h"
#include "backends/native/rootfs/mount_plan.h"
#include "backends/native/rootfs/view.h"

struct late_layers {
    const struct launch_spec *spec;
    const struct mount_plan *plan; /* the one that the sandbox was launched with */
    bool shifted;
    int pidfd;              /* the guest agent's */
    const char *root_lower; /* the view or the image below the root overlay */
    bool is_image;
};

/* Whether an earlier run of the sandbox had them. */
bool late_layers_exist(int files, const struct mount_plan *plan);

/* The other overlays ignore fsync, which spares every stop a sync of the host's file system. So
 * SERVICE_DATA, where databases live, gets one of its own that does not. Blocks. */
int late_layers_mount_service_data(const struct late_layers *late, struct error *err);

/* Blocks. Keep `skeleton` open while the sandbox runs. */
int late_layers_mount(const struct late_layers *late, struct view *skeleton, struct error *err);
