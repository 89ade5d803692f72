/* The inside of an operation, and the helpers from which the api_* functions build their steps.
 * Only src/api may include this. */
#pragma once

#include "api/core/operation.h"
#include "sandbox/client.h"
#include "sandbox/files/transfer.h"

struct operation {
    struct client *client;
    struct manager *manager;
    struct operation_spec spec; /* without `call` */
    struct sandbox *box;        /* held; NULL until it is attached */
    struct sandbox_hook launch_progress;
    bool is_cancelled;

    /* For the audit log */
    struct call_log log;
    char sandbox_id[ID_SIZE]; /* empty until it is known */
    const char *outcome;      /* of a success, if not "ok" */

    char job_id[ID_SIZE]; /* of the job that it runs or awaits */
    bool ran_python;
    bool has_retry_after;
    uint64_t retry_after_ms;

    /* What its answer is to deliver, and must be handed back if that answer is not read. */
    bool restarted, made_default;
    char *earlier_default;
    uint64_t reply_serial; /* of the guest's reply with a job's output, or 0 */
    struct {
        char *snapshot; /* NULL unless it has restored one */
        enum rollback_outcome outcome;
        enum variables_state state;
    } restore;

    /* question.c */
    struct open_question *question; /* or NULL */
    struct asker asker;
    bool watches_hosts;
    unsigned hosts_asked;

    /* The step under way */
    void (*cancel)(void *work); /* NULL if it cannot be cancelled */
    void *work;
    struct request *request; /* NULL unless it is a request to the guest */
    union {
        struct request_spec request;
        struct transfer_spec transfer;
        struct {
            api_done_cb *done;
            void *ctx;
        } wait;
        struct {
            operation_concluded_cb *done;
            void *ctx;
            bool has_failed;
        } conclusion;
    } step;
};

/* Holds the sandbox until the operation is freed, wakes it, and counts the call in its usage. */
void operation_attach(struct operation *op, struct sandbox *box);

/* Finds the sandbox that the spec names, starts it if it has stopped, and attaches it. */
int operation_open_sandbox(struct operation *op, bool may_create_default, struct error *err);

/* These three start a step that is cancelled with the operation. The lock is the sandbox's
 * exclusive one, which the caller releases with sandbox_unlock. */
void operation_request(struct operation *op, const struct request_spec *spec);
void operation_transfer(struct operation *op, const struct transfer_spec *spec);
void operation_lock(struct operation *op, api_done_cb *locked, void *ctx);

/* For any other step that can be cancelled. Call it with NULLs as soon as that has ended. */
void operation_on_cancel(struct operation *op, void (*cancel)(void *work), void *work);

void operation_progress(struct operation *op, const char *line, size_t length);

/* Ends the sandbox because of `what` its guest agent did. Sets and returns `err`. */
const struct error *operation_violation(struct operation *op, const char *what, struct error *err);
