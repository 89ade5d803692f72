/* apt's part of --allow-registries: copies the host's sources and keys for sandboxes, without
 * credentials. */
#pragma once

#include "policy/policy.h"

#define APT_QUERY "apt-get", "indextargets", "--no-release-info", "--format", "$(SOURCESENTRY)"

/* Reads the output of APT_QUERY, and adds the source lists that it names, and apt's keys, to the
 * policy. */
void apt_parse_output(struct policy *policy, char *output);
