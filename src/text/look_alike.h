/* Explains why text that looks right does not match: a no-break space, a curly quote, an invisible
 * character, or an accent that is stored apart from its letter, as in file names from macOS. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* The first place where the texts differ. Either side may be empty. */
struct look_alike {
    const char *found, *wanted;
    size_t found_length, wanted_length;
};

/* Whether `wanted` is in `text`, but for look-alike characters. */
__attribute__((nonnull)) bool look_alike_find(const char *text, size_t length, const char *wanted,
                                              size_t wanted_length, struct look_alike *out);

/* Whether the two names differ, and only by look-alike characters. */
bool look_alike_names(const char *found, const char *wanted, struct look_alike *out);

/* Appends, for example, "a no-break space (U+00A0) where OTHER has a space (U+0020)". */
void look_alike_describe(struct buffer *into, const struct look_alike *difference,
                         const char *other);
