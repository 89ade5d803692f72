/* --allow-registries: asks the host's package managers where they get their packages, allows
 * downloads from those hosts, and writes settings by which the same programs find them from inside.
 */
#pragma once

#include "policy/policy.h"

void registries_find(struct policy *policy);
