/* For a back end whose steps wait on another program: each instance gets a thread, its errand,
 * which launches it, stays with it and removes it, as one plain function. An engine that hangs then
 * holds up only its own sandboxes, and never the loop or the pool. */
#pragma once

#include "backends/backend.h"
#include "os/timeout.h"

struct worker {
    const struct launch_spec *spec;
    struct timeout timeout;  /* it is cancelled when the instance is to be destroyed */
    atomic_bool may_suspend; /* the thread clears it */
};

/* `run` delivers exactly once. Once it has returned, nothing of the instance is left. */
struct instance *worker_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx, void (*run)(struct worker *worker));
void worker_destroy(struct instance *instance, destroy_cb *done, void *ctx);
void worker_suspend(struct instance *instance);
uint64_t worker_age_ms(const struct instance *instance);
const struct launch_spec *worker_spec(const struct instance *instance);

/* The rest is for the thread. */

PRINTF_LIKE(2) void worker_progress(struct worker *worker, const char *format, ...);

/* For between the steps of a launch: fails once the instance is to be destroyed. */
int worker_check_cancelled(struct timeout timeout, struct error *err);

/* The two ends of a stream, for a thread that carries the agent's bytes itself. */
int worker_open_stream(int ends[static 2], struct error *err);

/* Takes the stream, or with -1 tells of the error, or with neither of a step that is done. */
void worker_deliver(struct worker *worker, int stream, const struct error *err);

/* As the spec's `ending`. */
void worker_report_ending(struct worker *worker, const struct error *why, bool can_save);

void worker_await_destroy(struct worker *worker);

/* For removing what it has made: short, and not cancelled. What is left then is for `tidy`. */
struct timeout worker_removal_timeout(const struct worker *worker);
