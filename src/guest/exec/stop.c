/* The request that ends a job, or what a finished job left running. */
#include "guest/core/request.h"
#include "guest/exec/daemons.h"
#include "guest/exec/job.h"
#include "guest/exec/job_store.h"

struct stopper {
    struct request *request; /* NULL if it was cancelled: the stop goes on regardless */
    struct job *job;
    struct job_watcher watcher;
    struct tag_kill killer;
};

static void finish(struct stopper *stopper, bool killed)
{
    const json_t *outcome = stopper->job ? stopper->job->outcome : NULL;
    if (stopper->request)
        request_reply(stopper->request,
                      json_pack("{s:b, s:O*, s:O*}", "killed", killed, "state",
                                json_object_get(outcome, "state"), "rollback",
                                json_object_get(outcome, "rollback")),
                      NULL);
    free(stopper);
}

static void on_job_ended(struct job_watcher *watcher, const struct error *err)
{
    finish(container_of(watcher, struct stopper, watcher), true);
}

static void on_leftovers_killed(struct tag_kill *killer)
{
    finish(container_of(killer, struct stopper, killer), killer->found_any);
}

static void on_cancelled(void *stopper)
{
    ((struct stopper *)stopper)->request = NULL;
}

static struct stopper *stopper_new(struct request *request)
{
    struct stopper *stopper = xmalloc(sizeof *stopper);
    *stopper = (struct stopper){ request, NULL, { .ended = on_job_ended }, { .done = on_leftovers_killed } };
    request->owner = stopper;
    request->cancelled = on_cancelled;
    return stopper;
}

static int stop_leftovers(struct request *request, const char *id, struct error *err)
{
    uint64_t tag = 0;
    auto_buffer struct buffer unseen = { 0 };
    json_auto_t *reply = job_store_load(id, &tag, &unseen, err);
    if (!reply && err->code == ERR_NOT_FOUND) /* a cell that was answered at its end has none */
        tag = daemons_tag_of_job(id);
    if (!reply && !tag)
        return -1;

    struct stopper *stopper = stopper_new(request);
    stopper->killer.tag = tag;
    if (tag_is_ours(tag))
        tag_kill_start(&stopper->killer);
    else /* from before a restart */
        finish(stopper, false);
    return 0;
}

int op_stop(struct request *request, struct error *err)
{
    const char *id = json_get_string(request->args, "job", "");
    bool timed_out = json_get_flag(request->args, "timeout");
    struct job *job = job_find(id);
    if (!job && timed_out) /* it finished in time, so what it started may live on */
        return fail(err, ERR_NOT_FOUND, "The process has ended already.");
    if (!job)
        return stop_leftovers(request, id, err);

    struct stopper *stopper = stopper_new(request);
    stopper->job = job;
    job_watch(job, &stopper->watcher);
    job_stop(job, timed_out ? "timeout" : "killed");
    return 0;
}
