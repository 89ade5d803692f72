/* Finds secrets and personal data in text. A redactor is immutable, so any thread may use it. */
#pragma once

#include "policy/policy.h"

#define MASK_OPENING "[REDACTED:"
#define KIND_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define MAX_KIND 32

enum redaction_level {
    REDACT_OFF,
    REDACT_SECRETS,
    REDACT_PII,
};

/* Functions accept a NULL redactor, which finds nothing. */
struct redactor;

/* `patterns` is an array of the operator's NAME=REGEX strings, or NULL. With REDACT_OFF, no
 * redactor is created and `out` is unchanged. */
int redactor_new(enum redaction_level level, const struct policy *policy, const json_t *patterns,
                 struct redactor **out, struct error *err);
void redactor_free(struct redactor *redactor);

struct span {
    size_t start, end;
    const char *kind;
};

enum search {
    SEARCH_TEXT,
    SEARCH_IMAGE, /* skips personal data, which compressed pixels would match by chance */
    SEARCH_CUT,   /* a secret may be truncated, at the end of the text or at an ellipsis */
};

/* Appends sorted spans that do not overlap. If a pattern hits its match limit, the rest of the
 * text becomes a span of kind "unchecked". */
void redactor_find(const struct redactor *redactor, const char *bytes, size_t length,
                   enum search search, struct buffer *spans);

/* Returns the start of a suffix that more text could complete into a secret, or else `length`. */
size_t redactor_find_unfinished(const struct redactor *redactor, const char *bytes, size_t length);

/* Whether the redactor can produce masks of this kind. */
bool redactor_has_kind(const struct redactor *redactor, const char *kind);
