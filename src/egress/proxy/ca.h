/* Certificates for the proxy's TLS interception, which applies to package registries and hosts that
 * have a secret. The store holds the CA certificates that the server trusts, and a CA of its own
 * that signs a certificate for each intercepted host. That CA's key never leaves the server's
 * memory. */
#pragma once

#include <openssl/types.h>

#include "policy/policy.h"

struct ca_store;

/* Reads files and so blocks. Call it at startup. */
struct ca_store *ca_store_new(const struct policy *policy, struct error *err);
void ca_store_free(struct ca_store *store); /* accepts NULL */

/* The PEM certificates that a sandbox should trust in addition to its system's. May be empty. */
const char *ca_store_extra_certificates(const struct ca_store *store);

/* The host's CA bundle, for images that lack one. May be empty. */
const char *ca_store_system_bundle(const struct ca_store *store);

/* Create the TLS server that poses as `host` to the sandbox, and the TLS client that verifies the
 * real host. Both return NULL on failure. */
SSL *ca_store_tls_server(struct ca_store *store, const char *host);
SSL *ca_store_tls_client(struct ca_store *store, const char *host);

/* Call this before the first host is allowed, if the policy has none. It reads a few files once. */
void ca_store_read_certificates(struct ca_store *store, const struct policy *policy);
