/* A thread per instance, for backends that make blocking calls to an engine or a provider. The
 * backend supplies one sequential function, `run`, that launches the sandbox, serves it and removes
 * it. An engine that hangs therefore stalls only its own sandboxes, and never the event loop or
 * libuv's thread pool.
 *
 * Theory of operation
 *
 * An instance goes through these stages:
 *
 * - Launching. `run` may call worker_progress, and must call worker_launch_done exactly once.
 * - Running. `run` relays the stream, or waits in worker_await_destroy. If the machine dies, it
 *   calls worker_report_ending.
 * - Cancelled. worker_destroy, which may come at any stage, cancels the worker's timeout so that
 *   blocking calls return early. `run` removes what it created, and returns.
 * - Closed. Once worker_destroy has been called and `run` has returned, in either order, the loop
 *   joins the thread, calls the destroy callback and frees the instance.
 *
 * The thread never invokes the server's callbacks. It writes to a mailbox under a lock and wakes
 * the loop, which invokes them. The mailbox holds one event of each kind, so newer progress
 * replaces older. After worker_destroy, only the destroy callback is invoked, and a stream that
 * arrives late is closed.
 *
 * The thread may fill in the spec's launch report until it calls worker_launch_done. After that the
 * loop reads the report, so only its atomic members may change. */
#pragma once

#include "backends/backend.h"
#include "os/timeout.h"

struct worker {
    const struct launch_spec *spec;
    struct timeout timeout;  /* cancelled by worker_destroy */
    atomic_bool may_suspend; /* set by worker_suspend, cleared by the thread */
};

/* Starts `run` on a new thread. `run` must release all of the instance before it returns. */
struct instance *worker_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx, void (*run)(struct worker *worker));
void worker_destroy(struct instance *instance, destroy_cb *done, void *ctx);
void worker_suspend(struct instance *instance);
uint64_t worker_age_ms(const struct instance *instance);
const struct launch_spec *worker_spec(const struct instance *instance);

/* The remaining functions are called on the worker's thread. */

PRINTF_LIKE(2) void worker_progress(struct worker *worker, const char *format, ...);

/* Fails once worker_destroy has been called. Call it between the steps of a launch. */
int worker_check_cancelled(struct timeout timeout, struct error *err);

/* Creates a socket pair, for a thread that relays the guest agent's bytes itself. */
int worker_open_stream(int ends[static 2], struct error *err);

/* Hands `stream` to the server. If `stream` is -1, reports `err` instead; if `err` is NULL too,
 * reports success for a job that has no stream. */
void worker_launch_done(struct worker *worker, int stream, const struct error *err);

/* Has the loop call the spec's `ending`. */
void worker_report_ending(struct worker *worker, const struct error *why, bool can_save);

void worker_await_destroy(struct worker *worker);

/* A short timeout for cleanup, which cannot be cancelled. Whatever is left is for `gc`. */
struct timeout worker_removal_timeout(const struct worker *worker);
