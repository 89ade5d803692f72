/* Base64, written here because the guest agent does not link OpenSSL. Both functions append to
 * `into`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

void base64_encode(struct buffer *into, const void *bytes, size_t length);

/* Accepts the standard and URL-safe alphabets, whitespace and missing padding. Returns false if the
 * text is not base64. */
bool base64_decode(struct buffer *into, const char *text, size_t length);
