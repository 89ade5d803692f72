/* Puts real values back in place of the masks in an edited copy of a text. */
#pragma once

#include "redact/redaction.h"

/* One [REDACTED:kind] in a text. */
struct mask_site {
    size_t start, end;
    char kind[MAX_KIND + 1];
    const char *value; /* the secret that it hides, or NULL if the text really has the mask */
    size_t value_length;
};

/* Finds the first mask at or after `site->end`, whatever its kind. Start with a zeroed site. */
bool mask_site_next(const struct buffer *text, struct mask_site *site);

/* A text as results show it. The values point into the real text, which must outlive this. */
struct masked_text {
    struct buffer text;
    struct buffer sites; /* struct mask_site, in order */
};

struct masked_text masked_text_new(const struct redactor *redactor, const struct buffer *real);

/* The bytes from `from` to `to`, with the masks that lie wholly within them. */
struct masked_text masked_text_slice(const struct masked_text *whole, size_t from, size_t to);

void masked_text_clear(struct masked_text *masked);
#define auto_masked_text __attribute__((cleanup(masked_text_clear)))

/* Appends `edited` to `restored`, with the real value for each mask that clearly corresponds to one
 * in `original`, and returns the number of such values. A mask that corresponds to none is copied,
 * and its kind is added to the set `unmatched`. */
size_t masked_text_restore(const struct masked_text *original, const struct buffer *edited,
                           struct buffer *restored, json_t *unmatched);

/* For an edit that replaces `original`, a slice of the masked `file`, with `edited`. If each has
 * one mask, of the same kind, and the value would still be masked whole in the edited file, puts
 * the value into `edited` and returns true. */
bool masked_text_restore_single(const struct redactor *redactor, const struct buffer *file,
                                const struct masked_text *original, struct buffer *edited);

/* Adds to a set the kind of each secret that `before` has and `after` lacks. */
void secrets_find_lost(const struct redactor *redactor, const struct buffer *before,
                       const struct buffer *after, json_t *kinds);
