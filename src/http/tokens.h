/* Bearer tokens, and the principal that each belongs to. Only their hashes are kept in memory. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

#define TOKENS_IN_STATE_DIRECTORY "tokens"

struct tokens {
    struct buffer entries;
    size_t principal_count;
};

/* Reads lines of the form PRINCIPAL TOKEN. Blocks. Call tokens_clear even if this fails. */
int tokens_read(struct tokens *tokens, const char *path, struct error *err);

/* Creates a token file with one new token, unless the file exists. Blocks. */
int tokens_make_file(const char *path, const char *principal, bool for_e2b, struct error *err);

/* The principal for an Authorization header, or NULL. The time taken reveals nothing about any
 * token. */
const char *tokens_find(const struct tokens *tokens, const char *authorization);

bool tokens_have_principal(const struct tokens *tokens, const char *principal);

void tokens_clear(struct tokens *tokens);
