/* Tells a private key's own lines from other output that is mixed with them. */
#pragma once

#include "redact/redactor.h"

/* Appends spans for a match that starts at a BEGIN line, leaving out the unrelated lines in it. */
void private_key_split(const char *text, struct span match, struct buffer *spans);

/* Appends spans for the key material before a match of an END line, if there is any. */
void private_key_find_before_end(const char *text, struct span match, struct buffer *spans);
