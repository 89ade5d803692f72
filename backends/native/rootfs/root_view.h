/* The root directory of sandboxes that use the host's programs, of which most is /etc. */
#pragma once

#include "backends/native/rootfs/mount_plan.h"
#include "backends/native/rootfs/view.h"

/* The view also has the plan's entries that are on the root, with a mount point for each that is a
 * mount. So the child finds them in place. Blocks, and returns -1 with errno. */
int root_view_open(struct view *view, const char *state_dir, const struct mount_plan *plan,
                   bool shifted);
