/* The network transport for libgit2. The confined helper asks the server to open each connection,
 * and runs TLS over it with OpenSSL. */
#pragma once

#include <git2.h>

#include "net/git_url.h"

/* Loads the CA certificates, so call it before confining the helper. */
int network_init(struct error *err);

/* Restricts connections to this source's server, so that a redirect cannot lead elsewhere. */
void network_select(const struct git_source *source);

int network_credentials(git_credential **out, const char *url, const char *user, unsigned types,
                        void *payload);

/* Sets `err` from libgit2's last failure on the selected source, and returns -1. */
int network_fail(struct error *err);
