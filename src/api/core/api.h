/* The core API: everything that a front end can do with sandboxes.
 *
 * A front end (the MCP tools, a CLI command) only translates. For each request that it receives it
 * makes an operation (operation.h), calls the api_* functions with it, and presents their typed
 * results. Nothing in this directory knows MCP or writes text for a model, and the bytes that it
 * returns are exact: masking is up to the front end.
 *
 * Conventions for every api_* function that takes a callback:
 * - The callback runs exactly once, and may run before the function returns.
 * - It gets either a result or an error, unless its declaration says otherwise, and borrows both.
 * - The request struct is needed only during the call, but the strings that it points to must last
 *   until the callback. */
#pragma once

#include "base/json.h"

struct client; /* a principal on one connection; see sandbox/client.h */
struct policy;
struct redactor;

/* Borrowed bytes, which may include NULs. */
struct bytes {
    const char *data;
    size_t length;
};

/* For a step that has no result. `err` is NULL on success. */
typedef void api_done_cb(void *ctx, const struct error *err);

/* The operator's settings. The redactor is NULL if nothing is masked. */
const struct policy *api_policy(const struct client *client);
const struct redactor *api_redactor(const struct client *client);
