/* The address of a package registry, as the host has it and as a sandbox is told it. */
#pragma once

#include "policy/policy.h"

/* Allows downloads from its host, and returns it without credentials, or with the placeholder of
 * that host's secret as its login. A token in its path is masked. The caller frees that. NULL if it
 * is not an http or https URL. */
char *registry_url_admit(struct policy *policy, const char *url);

/* The same with no login at all. */
char *registry_url_admit_bare(struct policy *policy, const char *url);

/* As the last, for an npm registry, which may be sent audit requests too. `secret` is set to the
 * host's, or NULL. */
char *registry_url_admit_npm(struct policy *policy, const char *url, const struct secret **secret);

/* Gives every sandbox this file. */
void registry_file_add(struct policy *policy, const char *path, const struct buffer *content);
