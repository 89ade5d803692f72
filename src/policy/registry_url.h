/* Allows a package registry, and converts its URL on the host into one that is safe to give a
 * sandbox. */
#pragma once

#include "policy/policy.h"

/* Allows downloads from the URL's host, and returns the URL for the sandbox. Credentials are
 * removed, or replaced by the placeholder of the host's secret, and a token in the path is masked.
 * Returns NULL unless the URL is http or https. The caller frees the result. */
char *registry_url_allow(struct policy *policy, const char *url);

/* Like registry_url_allow, but the result never has credentials. */
char *registry_url_allow_bare(struct policy *policy, const char *url);

/* Like registry_url_allow_bare, and also allows npm audit requests. Sets `secret` to the host's
 * secret, or NULL. */
char *registry_url_allow_npm(struct policy *policy, const char *url, const struct secret **secret);

/* Allows downloads from a well-known host, whose name must be in canonical form. */
void registry_host_allow(struct policy *policy, const char *host, bool is_npm);

/* Adds a file to be written in every sandbox. */
void registry_file_add(struct policy *policy, const char *path, const struct buffer *content);
