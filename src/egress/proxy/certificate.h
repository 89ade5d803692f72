#pragma once

#include <openssl/types.h>

X509 *certificate_for_ca(EVP_PKEY *key);
X509 *certificate_for_host(const char *host, EVP_PKEY *key, X509 *ca, EVP_PKEY *ca_key);
