/* The address of a package registry, as the host has it and as a sandbox is told it. */
#pragma once

#include "policy/policy.h"

/* Allows its host, and returns it without credentials; the caller frees that. NULL if it is not an
 * http or https URL. */
char *registry_url_admit(struct policy *policy, const char *url);

void registry_file_add(struct policy *policy, const char *path, const struct buffer *content);
