/* A client of the Chrome DevTools Protocol, over a channel: JSON messages, each ended by a NUL.
 * The browser is in the sandbox, so nothing that it sends is trusted. */
#pragma once

#include "base/json_prescan.h"
#include "sandbox/core/sandbox.h"

#define DEVTOOLS_ID_SIZE 64

/* The error of a command whose session ended first. */
#define DEVTOOLS_CLOSED "The tab was closed."

/* Either `result` or `error` is NULL. */
typedef void devtools_cb(void *ctx, json_t *result, const char *error);

struct devtools;

struct devtools_events {
    void (*event)(struct devtools *devtools, const char *session, const char *method,
                  json_t *params);
    void (*lost)(struct devtools *devtools, const struct error *why); /* already closed by then */
};

struct devtools {
    struct sandbox *box;
    const struct devtools_events *events;
    struct channel *channel; /* NULL once closed */
    struct buffer message;
    struct json_prescan scan;
    json_int_t last_id;
    LIST_HEAD(, command) pending;
};

/* Has the guest agent start Chromium. The struct must outlast the iteration of the loop in which it
 * is closed. */
int devtools_open(struct devtools *devtools, struct sandbox *box,
                  const struct devtools_events *events, struct error *err);
void devtools_close(struct devtools *devtools);

/* `session` is NULL for the browser itself. `params` is taken, and may be NULL, as may `done`. */
void devtools_send(struct devtools *devtools, const char *session, const char *method,
                   json_t *params, devtools_cb *done, void *ctx);

/* Sends a command whose reply is of no interest. */
static inline void devtools_post(struct devtools *devtools, const char *session, const char *method,
                                 json_t *params)
{
    devtools_send(devtools, session, method, params, NULL, NULL);
}

/* Returns "" unless the member is a string that fits in DEVTOOLS_ID_SIZE. */
const char *devtools_get_id(const json_t *object, const char *key);

/* Removes the members of `object` whose "session" is this one. */
void devtools_drop_members(json_t *object, const char *session);

/* Drops the callbacks that have this `ctx`. */
void devtools_forget(struct devtools *devtools, const void *ctx);
