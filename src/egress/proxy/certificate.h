#pragma once

#include <openssl/types.h>

X509 *certificate_for_authority(EVP_PKEY *key);
X509 *certificate_for_host(const char *host, EVP_PKEY *key, X509 *authority,
                           EVP_PKEY *authority_key);
