/* The /etc of sandboxes that use the host's programs. */
#pragma once

#include "backends/native/rootfs/mount_plan.h"
#include "backends/native/rootfs/view.h"

/* The view also has the plan's entries in /etc, and a mount point for each that is a mount. So the
 * child finds them in place. Blocks, and returns -1 with errno. */
int etc_view_open(struct view *view, const char *state_dir, const struct mount_plan *plan,
                  bool shifted);
