/* Hides secrets in what a host sends back, however the bytes are cut up. Each byte becomes an
 * asterisk, so lengths stay as the host gave them. */
#pragma once

#include "base/json.h"

/* All zeroes hides nothing. */
struct mask {
    json_t *forms; /* in lower case */
    size_t longest;
    struct buffer held, hidden; /* the second has a flag for each byte of the first */
};

/* It is hidden in any letter case, as it is and in base64, with or without the escapes of URLs,
 * JSON and HTML. */
void mask_add(struct mask *mask, const char *secret);

/* Masks the bytes in place. Unless they are the last, the end of them may be held back until the
 * next call. */
void mask_apply(struct mask *mask, struct buffer *bytes, bool is_last);
void mask_clear(struct mask *mask);
