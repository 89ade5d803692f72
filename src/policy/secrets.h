/* The operator's secrets, each good toward one host, and the placeholders that code has instead. */
#pragma once

#include "base/buffer.h"
#include "net/hosts.h"

struct secret {
    char *name, *placeholder, *value;
    struct endpoint endpoint;
};

/* Reads NAME@HOST[:PORT], and the variable. Clear it even after a failure. */
int secret_load(struct secret *secret, const char *text, bool must_be_set, struct error *err);
void secret_clear(struct secret *secret);

bool secret_is_for(const struct secret *secret, const struct endpoint *endpoint);

/* Puts the value for the placeholder in a header's value, inside Basic credentials too. */
void secret_fill_in(const struct secret *secret, struct buffer *value);
