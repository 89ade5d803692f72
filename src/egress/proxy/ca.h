/* Certificates for the proxy's TLS interception, which applies to package registries and hosts that
 * have a secret. The store holds the CA certificates that the server trusts, and a CA of its own
 * that signs a certificate for each intercepted host. That CA's key never leaves the server's
 * memory. */
#pragma once

#include <openssl/types.h>

#include "policy/policy.h"

struct trust;

/* Reads files and so blocks. Call it at startup. */
struct trust *trust_new(const struct policy *policy, struct error *err);
void trust_free(struct trust *store); /* accepts NULL */

/* The PEM certificates that a sandbox should trust in addition to its system's. May be empty. */
const char *trust_extra_authorities(const struct trust *store);

/* The host's CA bundle, for images that lack one. May be empty. */
const char *trust_system_authorities(const struct trust *store);

/* Create the TLS server that poses as `host` to the sandbox, and the TLS client that verifies the
 * real host. Both return NULL on failure. */
SSL *ca_store_tls_server(struct trust *store, const char *host);
SSL *ca_store_tls_client(struct trust *store, const char *host);
