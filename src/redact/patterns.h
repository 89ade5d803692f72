/* The built-in patterns for secrets and personal data. */
#pragma once

#include "redact/redactor.h"

struct format {
    const char *kind, *pattern;
    bool is_personal;
    /* Optional: validates a match, and returns the length to mask, or 0. */
    size_t (*check)(const char *match, size_t length);
    /* Optional: appends the spans to mask for a match in `text`, in place of the match. */
    void (*find_spans)(const char *text, struct span match, struct buffer *spans);
    /* Optional: a pattern for an incomplete match at the end of a text, for formats where
     * PCRE2's partial matching would hold back too much. */
    const char *unfinished;
};

/* Ends with a NULL kind. */
extern const struct format formats[];
