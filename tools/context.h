/* What every tool does with its call: attaching a sandbox, asking it, and the notes about it. */
#pragma once

#include "mcp/call.h"
#include "sandbox/client.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/files/transfer.h"
#include "sandbox/pool.h"
#include "sandbox/start.h"
#include "sandbox/usage/meter.h"
#include "sandbox/usage/metrics.h"
#include "sandbox/usage/quota.h"

/* `box` is the sandbox that the call is about, for the tools that are given one. */
typedef void tool_fn(struct call *call, struct sandbox *box);

/* What a tool keeps about a call. It is freed with the call. */
struct task {
    struct call *call;
    tool_fn *run;
    struct sandbox *box;
    void (*cancel)(void *work);
    void *work;
    uint64_t began_ns;
    bool restarted, resumed;
    uint64_t serial;       /* of its latest request to the guest agent, or 0 */
    char *earlier_default; /* which its result offers, or NULL */
    char id[ID_SIZE];      /* of the job */
    struct kill_result killed;
    struct sandbox_hook stop_watcher;
    struct sandbox_hook launch_watcher;

    json_t *masks;        /* how many of each kind the text has */
    json_t *masked_facts; /* set by a tool that has masked its body itself, and these with it */
    json_t *entry;        /* in the audit log, or NULL */
};

struct task *task_start(struct call *call, tool_fn *run);
struct task *task_of(struct call *call);

static inline struct client *client_of(const struct call *call)
{
    return call->peer->client;
}

static inline const struct redactor *redactor_of(const struct call *call)
{
    return client_of(call)->manager->options.redactor;
}

/* The call is about this sandbox: it keeps it from being idle, and its result names it. */
void task_attach(struct call *call, struct sandbox *box);

/* Starts the sandbox that the call's sandbox_id names, or the default one, and attaches it. */
struct sandbox *task_open_sandbox(struct call *call, bool create_default, struct error *err);

/* Moves a call that has not begun from its stopped sandbox to a new start of it. */
int task_restart_sandbox(struct call *call, struct error *err);

/* Names the work that is cancelled with the call. */
void task_on_cancel(struct call *call, void (*cancel)(void *work), void *work);

/* call_progress, for work whose `ctx` is the call. */
void task_progress(void *call, const char *line, size_t length);

/* Starts a transfer whose callbacks get the call, unless it has a `ctx` of its own. */
void task_transfer(struct call *call, struct transfer_spec *spec);

/* Sends a request whose callbacks get the call as their `ctx`. */
void task_request(struct call *call, struct request_spec *spec);

/* Fails the call, and ends its sandbox, because the agent `what`. */
void task_fail_violation(struct call *call, const char *what);

/* Copies an argument to the request's args, if it was given. */
void task_pass_argument(const struct call *call, json_t *args, const char *name);

/* Appends an argument that is a string, NULs and all. */
void task_append_argument(const struct call *call, struct buffer *into, const char *name);

/* Tells which back ends were passed over, and of a wall that is weaker than usual. */
void task_describe_launch(struct call *call);

/* Tells which host folders calls may name. */
void task_describe_shares(struct call *call);
