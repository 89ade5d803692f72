/* A back end starts the guest agent inside some isolation and hands back a stream to it.
 * Everything else travels over that stream, so nothing outside this folder knows one by name. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "base/json.h"

struct instance;

struct launch_spec {
    const char *state_dir; /* the sandbox must not see it */
    const char *files;     /* the host folder for what outlasts this launch; it may not exist yet */
};

/* The stream is a connected socket, which the callee owns; it is -1 if `err` is set. */
typedef void launch_cb(void *ctx, int stream, const struct error *err);
typedef void destroy_cb(void *ctx);

struct backend {
    const char *name;

    struct capabilities {
        const char *isolation; /* namespaces, container, user_kernel or vm */
        bool indirect;         /* the stream can die without closing: the agent needs heartbeats */
    } capabilities;

    /* Can it work on this host? If not, `err` holds the remedy. It is cheap, and a launch may
     * still fail. */
    int (*probe)(struct error *err);

    /* Calls `done` once, later, unless the instance is destroyed first. It copies the spec. */
    struct instance *(*launch)(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx);

    /* Every instance ends here, a failed one too. It needs no help from the agent, and calls
     * `done` later, once no process is left. */
    void (*destroy)(struct instance *instance, destroy_cb *done, void *ctx);

    /* Optional: adds what it knows of this host to doctor's list. */
    void (*report)(const char *state_dir, json_t *checks);
};

/* Ends with NULL. */
extern const struct backend *const backends[];

const struct backend *backend_find(const char *name);

enum verdict {
    VERDICT_OK,
    VERDICT_WARN,
    VERDICT_FAIL,
};

/* Adds a line to doctor's list. */
PRINTF_LIKE(4)
void backend_add_check(json_t *checks, const char *name, enum verdict verdict, const char *format,
                       ...);
