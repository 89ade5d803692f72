/* The requests that pass on what a person does at a job's terminal or stdin, while `run` streams.
 */
#include <sys/ioctl.h>

#include "guest/core/request.h"
#include "guest/exec/job.h"

static void on_fed(void *request)
{
    request_reply(request, json_object(), NULL);
}

static void on_feed_cancelled(void *stdin_pipe)
{
    ((struct stdin_pipe *)stdin_pipe)->emptied = NULL;
}

/* The body is input for the job. The reply comes when its pipe has taken all of it. */
int op_feed(struct request *request, struct error *err)
{
    struct job *job = job_find(json_get_string(request->args, "job", ""));
    if (!job || job->stdin_pipe.emptied)
        return fail(err, ERR_NOT_FOUND, "The process has ended, or is being fed already.");

    struct stdin_pipe *stdin_pipe = &job->stdin_pipe;
    if (stdin_pipe_write(stdin_pipe, &request->body, json_get_flag(request->args, "close_stdin"),
                         err) < 0)
        return -1;
    stdin_pipe->emptied = on_fed;
    stdin_pipe->ctx = request;
    request->owner = stdin_pipe;
    request->cancelled = on_feed_cancelled;
    return 0;
}

int op_resize(struct request *request, struct error *err)
{
    struct job *job = job_find(json_get_string(request->args, "job", ""));
    if (!job || !job->terminal)
        return fail(err, ERR_NOT_FOUND, "The process has ended, or has no terminal.");
    job_set_window_size(job, request->args);
    if (job->interpreter)
        ioctl(job->stdin_pipe.watch.fd, TIOCSWINSZ, &job->window);
    request_reply(request, json_object(), NULL);
    return 0;
}
