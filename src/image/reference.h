/* Parses and formats image references: [REGISTRY/]PATH[:TAG][@DIGEST]. */
#pragma once

#include <stdbool.h>

#if defined(__x86_64__)
#define IMAGE_ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define IMAGE_ARCHITECTURE "arm64"
#else
#define IMAGE_ARCHITECTURE "riscv64"
#endif

#define MAX_IMAGE_REFERENCE 512

struct image_reference {
    char repository[MAX_IMAGE_REFERENCE + 32]; /* includes the registry, by Docker's rules */
    char tag[MAX_IMAGE_REFERENCE + 1], digest[MAX_IMAGE_REFERENCE + 1]; /* each may be empty */
};

/* True if the text could be a reference. Such text needs no quoting in a URL or a command. */
bool image_reference_is_valid(const char *text);

struct image_reference image_reference_parse(const char *text);

/* The canonical spelling, which has the digest only if there is no tag. The caller frees it. */
char *image_reference_canonical(const char *text);

/* The reference as written, with `digest` in place of its tag. The caller frees it. */
char *image_reference_pin(const char *text, const char *digest);
