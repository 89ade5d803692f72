/* What secrets and personal data look like. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct format {
    const char *kind, *pattern;
    bool is_personal;
    /* Optional: how much of a match is the real thing, or 0. */
    size_t (*check)(const char *match, size_t length);
    /* Optional: matches its beginning at the end of a text, where a partial match would take too
     * much. */
    const char *unfinished;
};

/* Ends with a NULL kind. */
extern const struct format formats[];
