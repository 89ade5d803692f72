#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#undef fail /* cmocka's macro clashes with base/error.h */

#include "base/buffer.h"
#include "base/memory.h"
#include "base/text.h"

/* A xorshift generator with a fixed seed, so that tests are repeatable on every platform. */
static inline size_t random_below(size_t bound)
{
    static uint64_t state = 0x9e3779b97f4a7c15;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return bound ? state % bound : 0;
}

static inline void append_random(struct buffer *into, size_t length)
{
    char *bytes = buffer_reserve(into, length);
    for (size_t i = 0; i < length; i++)
        bytes[i] = (char)random_below(256);
    buffer_commit(into, length);
}

static inline void assert_same_bytes(const struct buffer *a, const struct buffer *b)
{
    assert_int_equal(a->length, b->length);
    assert_int_equal(memcmp(buffer_text(a), buffer_text(b), a->length), 0);
}
