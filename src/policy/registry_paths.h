/* The URL paths of registries, some of which contain an access token.
 *
 * A sandbox gets such a URL with each byte of the token replaced by an asterisk. The proxy restores
 * the token in requests, and masks it in responses with the same asterisks, so links that the
 * registry returns also work. Nothing here does I/O. */
#pragma once

#include "base/buffer.h"
#include "net/hosts.h"

struct registry_path {
    struct endpoint endpoint;
    char *real, *masked; /* equal lengths, no trailing slash; `real` has no asterisk */
    bool is_secure;      /* https, so the token must never be sent in plaintext */
    bool is_npm;         /* npm audit requests are allowed */
    bool is_go;          /* the proxy follows its redirects */
};

/* A zeroed struct is an empty list. */
struct registry_paths {
    struct registry_path *items;
    size_t count;
};

/* Replaces with asterisks each path segment that looks random or contains `secret`, which may be
 * NULL. */
void registry_path_mask(char *path, const char *secret);

/* Returns the next token at or after `*offset` and advances past it, or returns NULL. The caller
 * frees the result. */
char *registry_path_next_token(const struct registry_path *path, size_t *offset);

bool registry_path_is_for(const struct registry_path *path, const struct endpoint *endpoint);

/* Copies the entry and its strings. */
void registry_paths_add(struct registry_paths *paths, const struct registry_path *path);
void registry_paths_clear(struct registry_paths *paths);

/* Whether the first `length` bytes of `path` are the masked path of an npm registry. */
bool registry_paths_have_npm(const struct registry_paths *paths, const struct endpoint *endpoint,
                             const char *path, size_t length);

/* Marks the entries from index `first` on as Go's module proxies. */
void registry_paths_mark_go(struct registry_paths *paths, size_t first);
bool registry_paths_have_go(const struct registry_paths *paths, const struct endpoint *endpoint);

/* Appends a request's path to `into`, restoring the tokens of the registry that it addresses.
 * `is_private` means that the connection is encrypted or on loopback. */
void registry_paths_unmask(const struct registry_paths *paths, const struct endpoint *endpoint,
                           bool is_private, const char *path, struct buffer *into);
