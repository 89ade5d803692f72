/* The archives for a template's COPY steps. They come before the build's sandbox exists, so they
 * wait in nameless files in the state directory, by the hash that the client gave. A principal's
 * are dropped after an hour, and together take no more than one sandbox's disk limit. */
#pragma once

#include "e2b/call.h"

#define UPLOAD_PATH_PREFIX "/template-uploads/"

/* The principal who was given the URL with this token, or NULL. */
struct principal *uploads_find_owner(const struct e2b *e2b, const char *token);

/* Returns a descriptor for pread, which the caller closes, or -1. */
int uploads_open(const struct e2b *e2b, const struct principal *principal, const char *hash);

void uploads_clear(struct e2b *e2b);
