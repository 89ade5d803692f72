/* The host's root owns the directories in /usr, and an overlay can copy up only what a mapped id
 * owns. The skeleton is a view that has the same directories, empty, and owned by the sandbox's
 * user. It lies on top of the host's directory in an overlay, so code can add, replace and remove
 * files anywhere. It still cannot change one of the host's files in place. */
#pragma once

#include "backends/native/rootfs/mount_plan.h"
#include "backends/native/rootfs/view.h"

/* The view has each layer that the plan mounts read-only, under the layer's path. What the plan
 * hides stays hidden. Blocks, for seconds if it has to be built, and returns -1 with errno. */
int skeleton_open(struct view *view, const char *state_dir, const struct mount_plan *plan,
                  bool shifted);
