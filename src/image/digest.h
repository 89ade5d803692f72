/* SHA-256 digests in OCI notation: "sha256:" and 64 hexadecimal digits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define DIGEST_PREFIX "sha256:"
#define DIGEST_SIZE (sizeof DIGEST_PREFIX + 64)
#define DIGEST_HEX(digest) ((digest) + sizeof DIGEST_PREFIX - 1)

struct hasher;

struct hasher *hasher_new(void);
void hasher_add(struct hasher *hasher, const void *bytes, size_t length);

/* Also frees the hasher. */
void hasher_finish(struct hasher *hasher, char digest[static DIGEST_SIZE]);

void digest_of(const void *bytes, size_t length, char digest[static DIGEST_SIZE]);
bool digest_is_valid(const char *text);
