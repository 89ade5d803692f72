/* libgit2's way to the network, in the helper: the server dials, and OpenSSL does the TLS. */
#pragma once

#include <git2.h>

#include "net/git_url.h"

/* Loads the certificate authorities, so call it before the helper is confined. */
int network_init(struct error *err);

/* From now on only this source's own server is dialled, wherever a redirect points. */
void network_select(const struct git_source *source);

int network_credentials(git_credential **out, const char *url, const char *user, unsigned types,
                        void *payload);

/* Words the failure of libgit2's latest call on the selected source, and returns -1. */
int network_fail(struct error *err);
