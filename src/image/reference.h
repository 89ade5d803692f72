/* An image's name: [REGISTRY/]PATH[:TAG][@DIGEST]. */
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
    char repository[MAX_IMAGE_REFERENCE + 32]; /* with its registry, as Docker reads it */
    char tag[MAX_IMAGE_REFERENCE + 1], digest[MAX_IMAGE_REFERENCE + 1]; /* each may be empty */
};

/* Whether the text could name an image. It is then safe in a URL or a command as it is. */
bool image_name_is_valid(const char *text);

struct image_reference image_reference_parse(const char *text);

/* The one way to write it: with the digest only if it has no tag. The caller frees these two. */
char *image_reference_canonical(const char *text);

/* As it was written, but with this digest in the place of its tag. */
char *image_name_pin(const char *text, const char *digest);
