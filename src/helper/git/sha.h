/* SHA-1 and SHA-256 from OpenSSL, which is several times as fast as libgit2's own SHA-1. These are
 * its older functions, since the newer ones take milliseconds to initialize. */
#pragma once

#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <stdio.h>

#include "base/buffer.h"

static inline void sha1_of(const struct buffer *bytes, unsigned char out[static SHA_DIGEST_LENGTH])
{
    SHA_CTX sha;
    SHA1_Init(&sha);
    SHA1_Update(&sha, bytes->data, bytes->length);
    SHA1_Final(out, &sha);
}

/* Starts the hash that is an object's id. */
static inline void sha1_start_object(SHA_CTX *sha, const char *type, unsigned long long size)
{
    char header[40];
    int length = snprintf(header, sizeof header, "%s %llu", type, size);
    SHA1_Init(sha);
    SHA1_Update(sha, header, (size_t)length + 1);
}
