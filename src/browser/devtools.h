/* A client of the Chrome DevTools Protocol, over a channel: JSON messages, each ended by a NUL.
 * The browser is in the sandbox, so nothing that it sends is trusted. */
#pragma once

#include "base/json_prescan.h"
#include "sandbox/core/sandbox.h"

/* Either `result` or `error` is NULL. */
typedef void devtools_cb(void *ctx, json_t *result, const char *error);

struct devtools {
    struct sandbox *box;
    void (*event)(struct devtools *devtools, const char *session, const char *method,
                  json_t *params);
    void (*lost)(struct devtools *devtools, const struct error *why); /* it has been closed */

    struct channel *channel; /* NULL once closed */
    struct buffer message;
    struct json_prescan scan;
    json_int_t last_id;
    LIST_HEAD(, command) pending;
};

/* Set the first three members and zero the rest. Its memory must outlast the loop's turn in which
 * it is closed. */
int devtools_open(struct devtools *devtools, struct error *err);
void devtools_close(struct devtools *devtools);

/* `session` is NULL for the browser itself. `params` is taken, and may be NULL, as may `done`. */
void devtools_send(struct devtools *devtools, const char *session, const char *method,
                   json_t *params, devtools_cb *done, void *ctx);

/* Drops the callbacks that have this `ctx`. */
void devtools_forget(struct devtools *devtools, const void *ctx);
