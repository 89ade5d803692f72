/* What secrets and personal data look like. */
#pragma once

#include "redact/redactor.h"

struct format {
    const char *kind, *pattern;
    bool is_personal;
    /* Optional: how much of a match is the real thing, or 0. */
    size_t (*check)(const char *match, size_t length);
    /* Optional: appends the spans to mask for a match in `text`, in place of the match. */
    void (*find_spans)(const char *text, struct span match, struct buffer *spans);
    /* Optional: matches its beginning at the end of a text, where a partial match would take too
     * much. */
    const char *unfinished;
};

/* Ends with a NULL kind. */
extern const struct format formats[];
