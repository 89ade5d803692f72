/* TLS toward registries and hosts that have a secret: the authorities that the server trusts, and
 * the one that it makes to stand in for those hosts. That one's key never leaves the server's
 * memory. */
#pragma once

#include <openssl/types.h>

#include "policy/policy.h"

struct trust;

/* It reads files, so it is for the server's start. */
struct trust *trust_new(const struct policy *policy, struct error *err);
void trust_free(struct trust *trust); /* takes NULL */

/* In PEM, what a sandbox should trust besides its system's authorities. It may be empty. */
const char *trust_extra_authorities(const struct trust *trust);

/* The host's own bundle, for an image that has none. It may be empty. */
const char *trust_system_authorities(const struct trust *trust);

/* The end that code talks to, in the name of `host`, and the end that verifies the real one. */
SSL *trust_accept(struct trust *trust, const char *host);
SSL *trust_connect(struct trust *trust, const char *host);
