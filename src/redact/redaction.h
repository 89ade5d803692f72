/* Replaces what a redactor finds with masks. `counts` gets the number of each kind, and may be
 * NULL. */
#pragma once

#include "redact/redactor.h"

/* A text that is searched once, and then shown in parts, so that a secret split between parts is
 * still masked. */
struct redaction {
    const char *bytes;
    struct buffer spans;
    size_t next; /* the first span that has not been completely shown */
    bool next_is_shown;
};

struct redaction redaction_start(const struct redactor *redactor, const char *bytes, size_t length,
                                 enum search search);
void redaction_clear(struct redaction *redaction);
#define auto_redaction __attribute__((cleanup(redaction_clear)))

/* Appends the masked bytes from `from` to `to`. Parts must be shown in order. A secret's mask
 * appears once, in the first part that overlaps the secret. */
void redaction_show(struct redaction *redaction, size_t from, size_t to, struct buffer *into,
                    json_t *counts);

/* Returns the first secret that overlaps the range, or NULL. */
const struct span *redaction_first_in(const struct redaction *redaction, size_t from, size_t to);

/* Masks can be longer than what they hide. Given a range that fits `budget` unmasked, this
 * returns where to end it so that it also fits when masked. */
size_t redaction_fit(const struct redaction *redaction, size_t from, size_t to, size_t budget);

/* Masks `text` in place. Returns false if there was nothing to mask. */
bool redact_buffer(const struct redactor *redactor, struct buffer *text, enum search search,
                   json_t *counts);

/* Returns a copy with every string masked, or NULL if there was nothing to mask. */
json_t *redact_json(const struct redactor *redactor, json_t *value, enum search search,
                    json_t *counts);

/* Masks an object's members in place. */
void redact_members(const struct redactor *redactor, json_t *object, enum search search,
                    json_t *counts);

/* Masks the lines that are logged from now on. */
void redact_log(const struct redactor *redactor);
