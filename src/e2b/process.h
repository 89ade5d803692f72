/* A command or a cell that the API has started. It outlasts the request that started it, and any
 * number of listeners follow it. It runs no faster than the slowest of them reads, and with none
 * its output is dropped. */
#pragma once

#include "api/exec.h"
#include "e2b/call.h"
#include "tools/user/timeline.h"

#define COMMAND_SCRIPTS GUEST_RUNTIME "/command/"

struct process_spec {
    const char *logged_as;
    const char *shown_as; /* the code, for the audit log and the timeline */
    /* For a command, leave out its language and its code. */
    struct exec_request exec;
    const json_t *argv;
    const char *user; /* or NULL */
    bool has_stdin;
    json_t *listing; /* how the List call describes it, or NULL to leave it out */
};

struct process_end {
    const struct exec_result *result;
    const char *why; /* lines about what sandpit did to it, such as blocking a host; or empty */
};

struct listener;

/* Only `ended` is required. It gets either an end or an error, and the listener has been removed.
 */
struct listener_events {
    void (*began)(struct listener *listener, uint32_t pid, uint32_t cell_number);
    void (*output)(struct listener *listener, unsigned kind, const char *bytes, size_t length);
    void (*ended)(struct listener *listener, const struct process_end *end,
                  const struct error *err);
};

struct listener {
    const struct listener_events *events;
    struct e2b_call *call;   /* whose stream it writes to, or NULL */
    struct process *process; /* NULL unless it is listening */
    LIST_ENTRY(listener) link;
};

struct process {
    struct principal *principal;
    char sandbox[ID_SIZE];
    uint32_t pid; /* 0 until it has begun */
    json_t *listing;
    bool has_stdin;
    struct exec_request exec;
    struct operation *op;
    LIST_ENTRY(process) link;

    /* The rest is private. */
    json_t *strings; /* that `exec` and `log` point to */
    struct timeline_job log;
    struct buffer chunks;
    size_t unconsumed;
    LIST_HEAD(, listener) listeners;
    TAILQ_HEAD(, input) inputs; /* the first is under way */
};

/* `ended` may run before this returns. */
void process_start(struct e2b *e2b, struct principal *principal, const char *sandbox,
                   const struct process_spec *spec, struct listener *listener);

void process_listen(struct process *process, struct listener *listener);
void process_unlisten(struct listener *listener); /* harmless if it is not listening */

/* Call it when a listener's stream has room again. */
void process_resume(struct process *process);

/* Takes the contents. Inputs are written in order, and `done` runs once the process has taken this.
 */
void process_feed(struct process *process, struct buffer *bytes, bool closes, api_done_cb *done,
                  void *ctx);

/* The arguments that run a command in a login shell. */
json_t *process_shell_argv(const char *command);
