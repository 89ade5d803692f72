#include "guest/lane.h"

#include "base/fd.h"
#include "base/memory.h"

/* A shell can be copied from its saved state. So a cell does not wait behind one that has been
 * answered as running: the busy shell is displaced, and a copy becomes the current one. */
struct displaced {
    struct job *job;
    const struct interpreter *copy;
    LIST_ENTRY(displaced) link;
};

static struct lane {
    struct interpreter *current;
    struct job *active; /* the job that has the current interpreter */
    TAILQ_HEAD(, job) queue;
    LIST_HEAD(, displaced) displaced;

    int state; /* what the last interpreter saved before it died, or -1 */
    bool lost; /* it died between calls and saved nothing, and no result has said so yet */
    bool advancing;
} lanes[LANGUAGE_COUNT];

static bool closed;

static struct lane *lane_of(const struct language *language)
{
    struct lane *lane = &lanes[language - languages];
    if (!lane->queue.tqh_last) {
        TAILQ_INIT(&lane->queue);
        lane->state = -1;
    }
    return lane;
}

static const char *fate_of_variables(const struct interpreter *dead)
{
    if (dead->state_is_current)
        return "kept";
    return dead->state >= 0 ? "rolled_back" : "lost";
}

static void retire(struct interpreter *interpreter)
{
    interpreter->died = NULL;
    interpreter_kill(interpreter);
}

static void forget_copy(struct lane *lane, const struct interpreter *copy)
{
    struct displaced *entry;
    LIST_FOREACH (entry, &lane->displaced, link)
        if (entry->copy == copy)
            entry->copy = NULL;
}

/* Leaves the lane with no interpreter, and with the state that the next one starts from. */
static void vacate(struct lane *lane, int state)
{
    forget_copy(lane, lane->current);
    lane->current = NULL;
    closep(&lane->state);
    lane->state = state;
}

static struct displaced *find_displaced(struct lane *lane, const struct job *job,
                                        const struct interpreter *interpreter)
{
    struct displaced *entry;
    LIST_FOREACH (entry, &lane->displaced, link)
        if (entry->job == job || (interpreter && entry->job->interpreter == interpreter))
            break;
    return entry;
}

/* The lane goes back to a displaced shell only if that loses nothing done in its copy. */
static bool take_back(struct lane *lane, const struct displaced *entry)
{
    if (!entry->copy || entry->copy != lane->current || lane->active || entry->copy->changed)
        return false;
    retire(lane->current);
    vacate(lane, -1);
    return true;
}

static void on_died(struct interpreter *dead)
{
    struct lane *lane = lane_of(dead->language);
    struct displaced *entry = find_displaced(lane, NULL, dead);
    if (entry) {
        entry->job->interpreter = NULL;
        if (take_back(lane, entry))
            lane->state = take_fd(&dead->state);
    } else if (dead == lane->current) {
        if (lane->active) {
            lane->active->interpreter = NULL;
            json_set_string(lane->active->outcome, "state", fate_of_variables(dead));
        }
        lane->lost = !lane->active && dead->state < 0 && dead->cells_run > 0;
        vacate(lane, take_fd(&dead->state));
    }
    forget_copy(lane, dead);
}

/* A new interpreter goes on from the lane's state, in the folder where the current one is now. */
static struct interpreter_plan plan_for(const struct lane *lane, const struct job *job)
{
    const struct interpreter *model = job->reset ? NULL : lane->current;
    int saved = job->reset ? -1 : lane->state;
    return (struct interpreter_plan){ .language = job->language,
                                      .tag = job->tag,
                                      .once = job->own_process,
                                      .stdin_fd = -1,
                                      .state = model ? model->state : saved,
                                      .beside = model ? model->process.pid : 0 };
}

static int begin_own_process(struct lane *lane, struct job *job, struct error *err)
{
    auto_fd int stdin_fd = inbox_open(&job->stdin_pipe);
    if (stdin_fd < 0)
        return fail(err, ERR_LIMIT, "Cannot open a pipe: %m. End some processes with kill.");
    auto_buffer struct buffer input = buffer_take(&job->input);
    if (inbox_write(&job->stdin_pipe, &input, false, err) < 0)
        return -1;

    struct interpreter_plan plan = plan_for(lane, job);
    plan.stdin_fd = stdin_fd;
    struct interpreter *interpreter = interpreter_start(&plan, err);
    if (!interpreter)
        return -1;
    if (job_begin(job, interpreter, err) < 0) {
        interpreter_kill(interpreter);
        return -1;
    }
    return 0;
}

static int replace_interpreter(struct lane *lane, struct job *job, struct error *err)
{
    struct interpreter_plan plan = plan_for(lane, job);
    struct interpreter *fresh = interpreter_start(&plan, err);
    if (!fresh)
        return -1;
    fresh->died = on_died;

    if (lane->active) {
        struct displaced *entry = xmalloc(sizeof *entry);
        *entry = (struct displaced){ .job = lane->active, .copy = job->reset ? NULL : fresh };
        LIST_INSERT_HEAD(&lane->displaced, entry, link);
        json_set_string(job->outcome, "beside", lane->active->id);
        lane->active = NULL;
    } else if (lane->current) {
        retire(lane->current);
        forget_copy(lane, lane->current);
    }
    closep(&lane->state);
    lane->current = fresh;
    return 0;
}

static int begin_cell(struct lane *lane, struct job *job, struct error *err)
{
    bool reusable = lane->current && !lane->active && !job->reset;
    if (!reusable && replace_interpreter(lane, job, err) < 0)
        return -1;
    if (lane->lost && !job->reset) {
        json_set_string(job->outcome, "state", "lost");
        json_set_flag(job->outcome, "lost_before", true);
    }
    lane->lost = false;
    lane->active = job;
    return job_begin(job, lane->current, err);
}

bool lane_is_held_up(const struct language *language)
{
    const struct job *active = lane_of(language)->active;
    return active && active->answered && !active->stop_status;
}

static bool has_room(const struct lane *lane, const struct language *language)
{
    return !lane->active || (language->copyable && lane_is_held_up(language));
}

void lane_advance(const struct language *language)
{
    struct lane *lane = lane_of(language);
    if (lane->advancing)
        return;
    lane->advancing = true;
    while (!closed && !TAILQ_EMPTY(&lane->queue) && has_room(lane, language)) {
        struct job *job = TAILQ_FIRST(&lane->queue);
        struct error err;
        TAILQ_REMOVE(&lane->queue, job, queue);
        job->queued = false;
        if (begin_cell(lane, job, &err) < 0)
            job_fail(job, &err);
    }
    lane->advancing = false;
}

void lane_submit(struct job *job)
{
    struct lane *lane = lane_of(job->language);
    struct error err;
    if (!job->own_process) {
        job->queued = true;
        TAILQ_INSERT_TAIL(&lane->queue, job, queue);
        lane_advance(job->language);
    } else if (begin_own_process(lane, job, &err) < 0) {
        job_fail(job, &err);
    }
}

struct job *lane_blocker(const struct job *job)
{
    return job->queued ? lane_of(job->language)->active : NULL;
}

void lane_release(struct job *job)
{
    struct lane *lane = lane_of(job->language);
    struct displaced *entry = find_displaced(lane, job, NULL);
    if (job->queued)
        TAILQ_REMOVE(&lane->queue, job, queue);
    if (lane->active == job)
        lane->active = NULL;

    if (entry) {
        if (job->interpreter && take_back(lane, entry)) {
            lane->current = job->interpreter;
        } else if (job->interpreter) {
            retire(job->interpreter);
            forget_copy(lane, job->interpreter);
        }
        LIST_REMOVE(entry, link);
        free(entry);
    }
    lane_advance(job->language);
}

void lane_close_all(void)
{
    closed = true;
}
