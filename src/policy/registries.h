/* Implements --allow-registries: asks the host's package managers for their registries, allows
 * downloads from those hosts, and generates matching configuration for sandboxes. */
#pragma once

#include "policy/policy.h"

void registries_find(struct policy *policy);
