/* Builds the policy from the flags. */
#pragma once

#include "policy/policy.h"

/* Each is an array of flag values, or NULL. Directories must be absolute. */
struct policy_flags {
    json_t *hosts, *git_hosts, *secrets, *shares, *projects, *mounts;
    bool registries, public_registries;
};

/* If `for_use` is false, only validates the flags: a secret's variable may be unset, and no package
 * manager is run. Call policy_clear even after a failure. */
int policy_load(struct policy *policy, const struct policy_flags *flags, bool for_use,
                struct error *err);
