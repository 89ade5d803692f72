#pragma once

#include <stddef.h>
#include <stdint.h>

/* FNV-1a, for short keys and for detecting accidental corruption. Not safe against an attacker. */
static inline uint64_t hash_bytes(const void *bytes, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}
