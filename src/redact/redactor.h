/* Finds secrets and personal data in text. Once made, it may be used from any thread. */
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

/* Where a function takes one, NULL finds nothing. */
struct redactor;

/* `patterns` is an array of the operator's NAME=REGEX, or NULL. With REDACT_OFF none is made, and
 * `out` is left as it is. */
int redactor_new(enum redaction_level level, const struct policy *policy, const json_t *patterns,
                 struct redactor **out, struct error *err);
void redactor_free(struct redactor *redactor);

struct span {
    size_t start, end;
    const char *kind;
};

enum search {
    SEARCH_TEXT,
    SEARCH_IMAGE, /* in compressed pixels, personal data would be found by chance */
    SEARCH_CUT,   /* it may have lost the rest of a secret, at its end or at an ellipsis */
};

/* Appends spans, in order and apart. What a pattern has given up on is a span too. */
void redactor_find(const struct redactor *redactor, const char *bytes, size_t length,
                   enum search search, struct buffer *spans);

/* Where something begins that more text could make a secret, or else `length`. */
size_t redactor_find_unfinished(const struct redactor *redactor, const char *bytes, size_t length);

/* Whether it can make masks of this kind. */
bool redactor_has_kind(const struct redactor *redactor, const char *kind);
