/* One request to the E2B API, from its headers to its answer.
 *
 * The call reads the body, starts the route's operation, and then runs the route's `serve`. That
 * must lead to exactly one of e2b_reply, e2b_fail and e2b_finish, even if the client has gone. In
 * that case the operation is cancelled, so its step calls back soon, and whatever is written is
 * dropped.
 *
 * The API has several services, and each words an error in its own way. */
#pragma once

#include "api/core/operation.h"
#include "http/routes.h"

struct e2b {
    struct routes *routes;
    struct manager *manager;
    LIST_HEAD(, process) processes;
    LIST_HEAD(, watcher) watchers;
    LIST_HEAD(, build) builds;   /* newest first */
    LIST_HEAD(, upload) uploads; /* the same */
};

enum e2b_service {
    SERVICE_CONTROL,
    SERVICE_FILES,
    SERVICE_RPC,
    SERVICE_RPC_STREAM,
    SERVICE_INTERPRETER,
    SERVICE_PORT,
};

enum {
    ROUTE_STREAMS_BODY = 1 << 0, /* `serve` does not wait for it, and gets it through `input` */
    ROUTE_OF_SANDBOX = 1 << 1,   /* the path's first word is a sandbox's id */
    ROUTE_TAKES_PAUSED = 1 << 2,
    ROUTE_NO_OPERATION = 1 << 3,
};

struct e2b_call;

struct e2b_route {
    enum e2b_service service;
    const char *method, *path;
    void (*serve)(struct e2b_call *call);
    unsigned flags;
    enum operation_kind kind;
    const char *logged_as; /* in the audit log, or NULL */
};

/* All are optional, and only `clear` runs once the call has finished. */
struct e2b_hooks {
    void (*input)(struct e2b_call *call);    /* `received` has more, or `has_body_ended` is new */
    void (*writable)(struct e2b_call *call); /* all that was written has been sent */
    void (*tick)(struct e2b_call *call);     /* see e2b_start_ticks */
    void (*cancel)(
        struct e2b_call *call); /* the client has gone; in place of cancelling the operation */
    void (*clear)(struct e2b_call *call); /* before `state` is freed */
};

struct e2b_call {
    struct e2b *e2b;
    const struct e2b_route *route;
    struct httpd_request *request; /* NULL once it is gone; never so at the start of `serve` */
    struct principal *principal;
    struct endpoint reached_at;
    json_t *words; /* of the path, for each * in the route's */
    char id[ID_SIZE];
    struct sandbox_metadata *metadata; /* of that sandbox, or NULL */
    struct operation *op;

    json_t *body; /* an object, unless the route streams its body */
    struct buffer received;
    bool has_body_ended;

    void *state;
    const struct e2b_hooks *hooks;

    /* The rest is private. */
    size_t held; /* bytes in the principal's load */
    uv_timer_t timer;
    struct error err;
    bool is_started, is_served, is_finished;
};

/* Copies the model's members up to `metadata`, and takes its references. */
void e2b_begin(const struct e2b_call *model);

/* For a request that gets no call. A status of 0 means the usual one for the error. */
void e2b_refuse(struct httpd_request *request, enum e2b_service service, unsigned status,
                const struct error *err);
PRINTF_LIKE(4)
void e2b_refuse_with(struct httpd_request *request, enum e2b_service service, unsigned status,
                     const char *format, ...);
void e2b_refuse_as_gone(struct httpd_request *request, enum e2b_service service, const char *id);

const char *e2b_word(const struct e2b_call *call, size_t index);
const char *e2b_query(const struct e2b_call *call,
                      const char *name); /* NULL if it is absent or empty */

/* Gives the call a zeroed `state` of that size, and returns it. */
void *e2b_set_state(struct e2b_call *call, size_t size, const struct e2b_hooks *hooks);

/* Fails, naming the member, if the object has one that is not in the list and asks for anything. */
int e2b_check_members(json_t *object, const char *known, struct error *err);

/* Fails unless it is absent or an object of strings. */
int e2b_check_strings(json_t *object, const char *name, struct error *err);

/* Fails if the body asks to leave memory out. */
int e2b_check_memory(const json_t *body, struct error *err);

/* Takes the reference to `body`, which may be NULL. Headers can be added to `request` afterwards.
 */
void e2b_reply(struct e2b_call *call, unsigned status, json_t *body);
void e2b_fail(struct e2b_call *call, const struct error *err);
PRINTF_LIKE(3)
void e2b_fail_with(struct e2b_call *call, enum error_code code, const char *format, ...);
void e2b_fail_with_status(struct e2b_call *call, unsigned status, const struct error *err);

/* An api_done_cb that answers with no content. */
void e2b_on_done(void *call, const struct error *err);

/* Streams. The first write or message opens one, unless the handler has. */

void e2b_write(struct e2b_call *call, struct buffer *bytes); /* takes the contents */
void e2b_send(struct e2b_call *call, json_t *message);       /* takes the reference */
bool e2b_is_full(const struct e2b_call *call);
void e2b_start_ticks(struct e2b_call *call, uint64_t interval_ms);
void e2b_finish(struct e2b_call *call);
void e2b_pause_input(struct e2b_call *call, bool is_paused);
