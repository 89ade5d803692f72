/* Implements --allow-public-registries: the hosts that package managers use by default. */
#pragma once

#include "policy/policy.h"

/* Allows downloads from each of them. */
void public_registries_allow(struct policy *policy);

/* Whether that would allow the endpoint. Its port may be 0, as for a DNS query. */
bool public_registries_have(const struct endpoint *endpoint);
