/* Masks known secrets in a server's response, wherever the stream is split. Each byte becomes an
 * asterisk, so that lengths such as Content-Length stay correct. */
#pragma once

#include "base/json.h"

/* A zeroed struct masks nothing. */
struct mask {
    json_t *forms; /* the set of strings to mask, in lower case */
    size_t longest;
    struct buffer held, hidden; /* `hidden` has a flag for each byte of `held` */
};

/* The secret is masked in any letter case, plain or in base64, with or without URL, JSON and
 * HTML escapes. */
void mask_add(struct mask *mask, const char *secret);

/* Masks the bytes in place. Unless `is_last` is set, their end may be held back until the next
 * call. */
void mask_apply(struct mask *mask, struct buffer *bytes, bool is_last);
void mask_clear(struct mask *mask);
