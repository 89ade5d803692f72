/* Pausing, stopping and killing a sandbox. */
#pragma once

#include "api/core/operation.h"
#include "wire/project_reports.h"

struct guest_measurement;
struct sandbox_metadata;

struct pause_result {
    const char *label; /* the sandbox's name, or else its id */
    bool is_paused;    /* false if a call or a connection has resumed it already */
};

typedef void api_pause_cb(void *ctx, const struct pause_result *result, const struct error *err);
void api_pause(struct operation *op, api_pause_cb *done, void *ctx);

struct killed_sandbox {
    const char *id;
    uint64_t retention_ms; /* of its files, unless they were deleted */

    /* If they were, and it had a project: the changes that were never applied to this path, or why
     * they could not be listed. Each may be NULL. */
    const char *project;
    const struct changes_report *unapplied;
    const struct error *unlisted;
    json_t *encoded; /* `unapplied`, for another process to decode */
};

/* Ends the operation's sandbox without starting it, and calls back once no process is left. */
typedef void api_kill_cb(void *ctx, const struct killed_sandbox *result, const struct error *err);
void api_kill(struct operation *op, bool delete_files, api_kill_cb *done, void *ctx);

/* The user's two commands, for a sandbox that is named by its id. After a stop, the next call
 * starts the sandbox again. */
void api_stop_for_user(struct operation *op, api_done_cb *done, void *ctx);
void api_delete_for_user(struct operation *op, api_kill_cb *done, void *ctx);

/* Stops the attached sandbox without saving Python's variables. Its next call starts it again. */
void api_stop(struct operation *op, api_done_cb *done, void *ctx);

/* The metadata of the sandbox with this id, whoever owns it, or NULL if it has been killed. This
 * starts nothing. The caller releases it. */
struct sandbox_metadata *api_peek(struct manager *manager, const char *id);

/* The attached sandbox's. After changing its `e2b`, save it. */
struct sandbox_metadata *api_metadata(const struct operation *op);
void api_save_metadata(struct operation *op);

/* See struct sandbox_metadata. 0 removes the deadline. */
void api_set_deadline(struct operation *op, uint64_t deadline_ms);

/* Refreshes what the attached sandbox is using, and then returns that. */
void api_measure(struct operation *op, void (*done)(void *ctx), void *ctx);
const struct guest_measurement *api_measurement(const struct operation *op);
