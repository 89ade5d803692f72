/* The secrets given with --secret. Each may be sent to one host only, and sandboxes see a
 * placeholder instead. */
#pragma once

#include "base/buffer.h"
#include "net/hosts.h"

struct secret {
    char *name, *placeholder, *value;
    struct endpoint endpoint;
};

/* Parses NAME@HOST[:PORT], and reads the environment variable NAME. Call secret_clear even after a
 * failure. */
int secret_load(struct secret *secret, const char *text, bool must_be_set, struct error *err);
void secret_clear(struct secret *secret);

bool secret_is_for(const struct secret *secret, const struct endpoint *endpoint);

/* Replaces the placeholder with the secret in a header value, including inside Basic
 * credentials. */
void secret_fill_in(const struct secret *secret, struct buffer *value);
