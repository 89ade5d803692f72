/* The paths of the registries' URLs, and the tokens that some have in them.
 *
 * A sandbox is told such a URL with an asterisk for each byte of the token. The proxy puts the
 * token back in requests, and masks it in replies with the same asterisks, so the links that the
 * registry returns work too. These are pure functions. */
#pragma once

#include "base/buffer.h"
#include "net/hosts.h"

struct registry_path {
    struct endpoint endpoint;
    char *real, *masked; /* of equal length, with no final slash; `real` has no asterisk */
    bool is_secure;      /* its URL is https, so the token is never sent in clear */
    bool is_npm;         /* so it takes audit requests */
};

/* All zeroes is an empty list. */
struct registry_paths {
    struct registry_path *items;
    size_t count;
};

/* Replaces with asterisks each segment of the path that looks random, or that holds `secret`,
 * which may be NULL. */
void registry_path_mask(char *path, const char *secret);

/* The next token at or after `*offset`, which moves past it, or NULL. The caller frees it. */
char *registry_path_next_token(const struct registry_path *path, size_t *offset);

bool registry_path_is_for(const struct registry_path *path, const struct endpoint *endpoint);

/* Copies the entry and its strings. */
void registry_paths_add(struct registry_paths *paths, const struct registry_path *path);
void registry_paths_clear(struct registry_paths *paths);

/* Whether an npm registry is at the first `length` bytes of `path`, as a sandbox writes it. */
bool registry_paths_have_npm(const struct registry_paths *paths, const struct endpoint *endpoint,
                             const char *path, size_t length);

/* Appends a request's path, with the tokens of the registry that it is for put back.
 * `is_private` says that the connection is encrypted or on loopback. */
void registry_paths_unmask(const struct registry_paths *paths, const struct endpoint *endpoint,
                           bool is_private, const char *path, struct buffer *into);
