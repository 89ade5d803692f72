/* Fits a snapshot's changes to the system to the sandbox that restores it, whose base system may be
 * another, or read-only, or a container's. */
#pragma once

#include "guest/snapshot/current.h"

struct system_fit {
    bool is_other_base;
    bool has_set_aside; /* some files go to GUEST_SET_ASIDE_SYSTEM instead of their own places */
    bool has_new_mirror;
};

/* Changes the tops of both trees. */
struct system_fit other_system_fit(struct current *current, struct node *wanted);
