/* Bearer tokens, and the principal that each names. Only their hashes are kept. */
#pragma once

#include "base/buffer.h"

#define TOKENS_IN_STATE_DIRECTORY "tokens"

struct tokens {
    struct buffer entries;
    size_t principal_count;
};

/* Reads lines of PRINCIPAL TOKEN. It blocks, and so does the next. Clear them even after a failure.
 */
int tokens_read(struct tokens *tokens, const char *path, struct error *err);

/* Writes such a file with one new token, unless there is one. */
int tokens_make_file(const char *path, const char *principal, struct error *err);

/* Whom an Authorization header names, or NULL, in a time that tells nothing of any token. */
const char *tokens_find(const struct tokens *tokens, const char *authorization);

void tokens_clear(struct tokens *tokens);
