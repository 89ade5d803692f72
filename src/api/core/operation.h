/* One request of a front end, from its arrival to its answer. The operation applies what all
 * requests have in common: the principal's quotas, the audit log, finding the sandbox and waiting
 * until it is ready, cancellation, and the notices that are delivered only once.
 *
 *   operation_new        opens the audit entry
 *   operation_start      checks quotas, attaches the sandbox, and waits for it to be ready
 *   api_...              any number of steps, one at a time
 *   operation_conclude   collects the notices for the answer; optional
 *   operation_finish     closes the audit entry
 *   operation_free
 *
 * While it is attached, the sandbox is not idle and its memory stays valid, even if it stops.
 *
 * Cancelling does not end an operation. The step under way calls back as usual, most often with an
 * error, and the front end goes through the remaining calls. Whatever the lost answer would have
 * delivered, such as a job's output or the news of a restart, goes to the next operation. */
#pragma once

#include "api/core/api.h"
#include "api/core/call_log.h"
#include "api/core/notices.h"
#include "api/core/question.h"

struct operation;

/* Decides what operation_start does; see the table in operation.c. */
enum operation_kind {
    OPERATION_CREATE,
    OPERATION_EXEC,
    OPERATION_WAIT,
    OPERATION_FILE,
    OPERATION_EXISTING_FILE, /* makes no default sandbox, as a new one could not have the file */
    OPERATION_COPY,
    OPERATION_CHANGES,
    OPERATION_PORT,
    OPERATION_BROWSER,
    OPERATION_SNAPSHOT,
    OPERATION_PAUSE,
    OPERATION_LIST,
    OPERATION_KILL,
    OPERATION_CONTROL, /* the user's command about a sandbox, which may have ended */
    OPERATION_MANAGE,  /* the same, for a command that does not need it running */
    OPERATION_LOCAL,   /* a CLI command with a sandbox of its own, which needs no operation_start */
};

/* All are optional. */
struct operation_events {
    /* Runs again if the sandbox has to be restarted before the operation begins. */
    void (*attached)(void *ctx, const struct attach_notices *notices);
    /* A line about a slow step, such as a launch, a clone or a browser test. It is not masked. */
    void (*progress)(void *ctx, const char *line, size_t length);
    /* Whether the answer will be read. If not, notices are left for the next operation. */
    bool (*has_reader)(void *ctx);
    /* See question.h. A front end has all three or none. After `withdraw`, it gives no answer. */
    bool (*can_ask)(void *ctx);
    void (*ask)(void *ctx, const struct question *question);
    void (*withdraw)(void *ctx);
};

struct operation_spec {
    enum operation_kind kind;
    const char *sandbox; /* an id or a name, which must outlast the operation; NULL: the default */
    const struct call_description
        *call; /* NULL leaves it out of the audit log, usage and metrics */
    const struct operation_events *events;
    void *ctx; /* for the events */
};

struct operation *operation_new(struct client *client, const struct operation_spec *spec);
void operation_start(struct operation *op, api_done_cb *ready, void *ctx);
void operation_cancel(struct operation *op);
bool operation_has_sandbox(const struct operation *op);
bool operation_has_restarted(const struct operation *op); /* its sandbox had stopped */

/* Starts the audit entry of an OPERATION_LOCAL that was made without one, and has its sandbox. */
void operation_log(struct operation *op, const struct call_description *call);

/* Call it when no step is under way. It may first have to search the sandbox's mounts. `done`
 * borrows the notices, and may free the operation. */
typedef void operation_concluded_cb(void *ctx, const struct notices *notices);
void operation_conclude(struct operation *op, bool has_failed, operation_concluded_cb *done,
                        void *ctx);

/* `err` is what the client was told, or NULL. `masked` is how many masks the answer had. */
void operation_finish(struct operation *op, const struct error *err, uint64_t masked);
void operation_free(struct operation *op);

/* For a step that streams its data: `length` bytes have been dealt with, so as many may follow. */
void operation_consumed(struct operation *op, size_t length);

/* The kinds of mask that answers about the attached sandbox have shown. They are saved with it, as
 * a client may send a mask back long after. `kinds` is an object, of which only the keys count. */
void operation_record_masks(struct operation *op, json_t *kinds);
bool operation_has_shown_mask(const struct operation *op, const char *kind);
bool operation_has_shown_masks(const struct operation *op);
