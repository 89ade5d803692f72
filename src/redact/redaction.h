/* Puts masks in place of what a redactor finds. A `tally` counts them by kind, and may be NULL. */
#pragma once

#include "redact/redactor.h"

/* A text that has been searched whole, to be shown in parts. */
struct redaction {
    const char *bytes;
    struct buffer spans;
    size_t next; /* the first span that no part has passed */
    bool next_is_shown;
};

struct redaction redaction_start(const struct redactor *redactor, const char *bytes, size_t length,
                                 enum search search);
void redaction_clear(struct redaction *redaction);
#define auto_redaction __attribute__((cleanup(redaction_clear)))

/* Parts come in order. One that has any byte of a secret shows its mask, unless an earlier did. */
void redaction_show(struct redaction *redaction, size_t from, size_t to, struct buffer *into,
                    json_t *counts);

/* The first secret that has a byte between `from` and `to`, or NULL. */
const struct span *redaction_first_in(const struct redaction *redaction, size_t from, size_t to);

/* Where to end a part that fits its room as it is, so that it does with its masks. */
size_t redaction_fit(const struct redaction *redaction, size_t from, size_t to, size_t budget);

/* False if it had nothing to hide. */
bool redact_buffer(const struct redactor *redactor, struct buffer *text, enum search search,
                   json_t *counts);

/* A copy with each string masked, or NULL if the value has nothing to hide. */
json_t *redact_json(const struct redactor *redactor, json_t *value, enum search search,
                    json_t *counts);

/* The same for an object's members, in place. */
void redact_members(const struct redactor *redactor, json_t *object, enum search search,
                    json_t *counts);

/* Masks the lines that are logged from now on. */
void redact_log(const struct redactor *redactor);
