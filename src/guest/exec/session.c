#include "guest/exec/session.h"

#include "base/memory.h"
#include "os/fd.h"

#define MAX_STATE (16 * MIB)

/* A shell can be copied from its saved state. So a cell does not wait behind one that has been
 * answered as running: the busy shell is displaced, and a copy becomes the current one. What the
 * displaced cell has changed by its end is then merged into the copy. */
struct displaced {
    struct job *job;
    struct buffer state_before;
    bool obsolete; /* a reset has come since */
    LIST_ENTRY(displaced) link;
};

static struct lane {
    struct interpreter *current;
    struct job *active; /* the job that has the current interpreter */
    TAILQ_HEAD(, job) queue;
    LIST_HEAD(, displaced) displaced;
    struct buffer to_merge;

    int state;           /* what the last interpreter saved before it died, or -1 */
    json_t *untold_fate; /* of its variables, as a reply's members, until a result has said so */
    uint64_t told_tag;   /* of the job whose outcome has that */
    void (*revived)(const char *losses); /* while that is under way */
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

static void retire(struct interpreter *interpreter)
{
    interpreter->died = NULL;
    interpreter_kill(interpreter);
}

/* Appends the state, then a NUL. */
static void append_state(struct buffer *into, const struct interpreter *interpreter)
{
    size_t start = into->length;
    if (lseek(interpreter->state, 0, SEEK_SET) < 0 ||
        read_all(interpreter->state, MAX_STATE, into) < 0)
        buffer_truncate(into, start);
    buffer_append(into, "", 1);
}

static void displace_active(struct lane *lane)
{
    struct displaced *entry = xmalloc(sizeof *entry);
    *entry = (struct displaced){ .job = lane->active };
    append_state(&entry->state_before, lane->current);
    LIST_INSERT_HEAD(&lane->displaced, entry, link);
    lane->active = NULL;
}

/* Does nothing unless the interpreter is a displaced one. */
static void end_displacement(struct lane *lane, struct interpreter *interpreter)
{
    struct displaced *entry;
    LIST_FOREACH (entry, &lane->displaced, link)
        if (entry->job->interpreter == interpreter)
            break;
    if (!entry)
        return;

    if (interpreter->state_is_current && !entry->obsolete && lane->to_merge.length < MAX_STATE) {
        buffer_append(&lane->to_merge, entry->state_before.data, entry->state_before.length);
        append_state(&lane->to_merge, interpreter);
    }
    retire(interpreter);
    entry->job->interpreter = NULL;
    LIST_REMOVE(entry, link);
    buffer_clear(&entry->state_before);
    free(entry);
}

/* Takes the reference, which may be NULL. */
static void set_untold_fate(struct lane *lane, json_t *fate)
{
    json_decref(lane->untold_fate);
    lane->untold_fate = fate;
    lane->told_tag = 0;
}

/* As set_untold_fate, but a rollback does not hide a loss that has not been reported. */
static void add_untold_fate(struct lane *lane, json_t *fate)
{
    if (streq(json_get_string(lane->untold_fate, "state", ""), "lost"))
        json_decref(fate);
    else
        set_untold_fate(lane, fate);
}

static void tell_fate(struct lane *lane, struct job *job, bool was_before)
{
    if (!lane->untold_fate)
        return;
    json_object_del(job->outcome, "rollback");
    json_object_del(job->outcome, "rolled_back_to");
    json_object_update(job->outcome, lane->untold_fate);
    json_set_flag(job->outcome, "lost_before", was_before);
    lane->told_tag = job->tag;
}

/* NULL if nothing was lost. */
static const char *fate_of_variables(const struct interpreter *dead, bool in_cell)
{
    if (dead->state < 0)
        return in_cell || dead->cells_started > 0 ? "lost" : NULL;
    return dead->cell > 0 && !dead->state_is_current ? "rolled_back" : NULL;
}

/* False if none was under way. */
static bool end_revival(struct lane *lane, const char *losses)
{
    void (*revived)(const char *) = lane->revived;
    lane->revived = NULL;
    if (revived)
        revived(losses);
    return revived;
}

static void on_died(struct interpreter *dead)
{
    struct lane *lane = lane_of(dead->language);
    if (dead != lane->current) {
        end_displacement(lane, dead);
        return;
    }
    if (end_revival(lane, NULL)) {
        lane->current = NULL;
        return;
    }
    const char *fate = fate_of_variables(dead, lane->active);
    if (fate)
        add_untold_fate(lane, json_pack("{s:s}", "state", fate));
    if (fate && lane->active)
        tell_fate(lane, lane->active, false);
    if (lane->active)
        lane->active->interpreter = NULL;
    lane->current = NULL;
    lane->state = take_fd(&dead->state);
}

static void on_rolled_back(struct interpreter *interpreter)
{
    struct lane *lane = lane_of(interpreter->language);
    const struct takeover *takeover = &interpreter->takeover;
    if (end_revival(lane, buffer_text(&takeover->account)))
        return;
    add_untold_fate(lane, json_pack("{s:s, s:o, s:I}", "state", "rolled_back", "rollback",
                                    json_from_text(buffer_text(&takeover->account)),
                                    "rolled_back_to", (json_int_t)takeover->cell));
    if (lane->active)
        tell_fate(lane, lane->active, !takeover->in_cell);
}

static void make_current(struct lane *lane, struct interpreter *interpreter)
{
    lane->current = interpreter;
    if (!interpreter)
        return;
    interpreter->died = on_died;
    interpreter->rolled_back = on_rolled_back;
}

void lane_warm_up(const struct language *language, const char *preload)
{
    struct lane *lane = lane_of(language);
    struct interpreter_plan plan = { language, tag_idle(), .state = -1, .preload = preload };
    struct error err; /* the first cell tries again, and tells */
    if (lane->current)
        retire(lane->current);
    make_current(lane, interpreter_start(&plan, &err));
}

/* A new interpreter goes on from the lane's state, in the folder where the current one is now. */
static struct interpreter_plan plan_for(const struct lane *lane, const struct job *job)
{
    bool is_afresh = job->reset || !lane->current || interpreter_is_unused(lane->current);
    const struct interpreter *model = is_afresh ? NULL : lane->current;
    int saved = job->reset ? -1 : lane->state;
    return (struct interpreter_plan){ .language = job->language,
                                      .tag = job->tag,
                                      .state = model ? model->state : saved,
                                      .beside = model ? model->process.pid : 0 };
}

static int begin_own_process(struct lane *lane, struct job *job, struct error *err)
{
    struct interpreter_plan plan = plan_for(lane, job);
    plan.input = &job->stdin_pipe;
    plan.terminal = job->terminal;
    plan.screen = job->streamed ? &job->screen : NULL;
    struct interpreter *interpreter = interpreter_start(&plan, err);
    if (!interpreter)
        return -1;
    if (!job->reset)
        buffer_append(&job->cell.to_merge, lane->to_merge.data, lane->to_merge.length);

    auto_buffer struct buffer input = buffer_take(&job->cell.input);
    bool more_may_come = job->background || job->streamed;
    if (inbox_write(&job->stdin_pipe, &input, !more_may_come, err) < 0 ||
        job_begin(job, interpreter, err) < 0) {
        interpreter_kill(interpreter);
        return -1;
    }
    json_set_flag(job->outcome, "own_process", true);
    return 0;
}

static void forget_the_past(struct lane *lane)
{
    struct displaced *entry;
    LIST_FOREACH (entry, &lane->displaced, link)
        entry->obsolete = true;
    buffer_clear(&lane->to_merge);
    set_untold_fate(lane, NULL);
}

static int replace_interpreter(struct lane *lane, struct job *job, struct error *err)
{
    struct interpreter_plan plan = plan_for(lane, job);
    struct interpreter *fresh = interpreter_start(&plan, err);
    if (!fresh)
        return -1;

    if (lane->active && lane->current) {
        json_set_string(job->outcome, "beside", lane->active->id);
        displace_active(lane);
    } else if (lane->current) {
        retire(lane->current);
    }
    if (job->reset)
        forget_the_past(lane);
    closep(&lane->state);
    make_current(lane, fresh);
    return 0;
}

static bool is_outdated(const struct interpreter *interpreter)
{
    return interpreter_is_unused(interpreter) &&
           !language_is_unchanged(interpreter->language, interpreter->program);
}

static int begin_cell(struct lane *lane, struct job *job, struct error *err)
{
    bool reusable = lane->current && !lane->active && !job->reset && !is_outdated(lane->current);
    if (!reusable && replace_interpreter(lane, job, err) < 0)
        return -1;
    tell_fate(lane, job, true);
    lane->active = job;
    job->cell.to_merge = buffer_take(&lane->to_merge);
    return job_begin(job, lane->current, err);
}

bool lane_is_held_up(const struct language *language)
{
    const struct job *active = lane_of(language)->active;
    return active && active->answered && !active->stop_status;
}

static bool has_room(const struct lane *lane, const struct language *language)
{
    return !lane->active || (language->saves_state && lane_is_held_up(language));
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

json_t *lane_take_state_notice(const struct job *job)
{
    struct lane *lane = lane_of(job->language);
    if (lane->told_tag != job->tag)
        return NULL;
    json_t *notice = json_incref(lane->untold_fate);
    set_untold_fate(lane, NULL);
    return notice;
}

void lane_return_state_notice(const struct language *language, json_t *notice)
{
    struct lane *lane = lane_of(language);
    json_t *newer = json_incref(lane->untold_fate);
    set_untold_fate(lane, json_incref(notice));
    if (newer)
        add_untold_fate(lane, newer);
    if (lane->active)
        tell_fate(lane, lane->active, !newer);
}

void lane_release(struct job *job)
{
    struct lane *lane = lane_of(job->language);
    if (job->queued)
        TAILQ_REMOVE(&lane->queue, job, queue);
    if (lane->active == job)
        lane->active = NULL;
    else if (job->interpreter)
        end_displacement(lane, job->interpreter);
    lane_advance(job->language);
}

struct interpreter *lane_interpreter(const struct language *language)
{
    return lane_of(language)->current;
}

bool lane_is_busy(const struct language *language)
{
    const struct lane *lane = lane_of(language);
    return lane->active || !TAILQ_EMPTY(&lane->queue);
}

bool lane_is_saving(const struct language *language)
{
    const struct interpreter *current = lane_of(language)->current;
    return current && interpreter_is_saving(current);
}

bool lane_needs_state(const struct job *job)
{
    const struct lane *lane = lane_of(job->language);
    return lane->active != job || !TAILQ_EMPTY(&lane->queue);
}

bool lane_is_resting(pid_t pid)
{
    for (const struct lane *lane = lanes; lane < lanes + LANGUAGE_COUNT; lane++)
        if (lane->current && lane->current->process.pid == pid)
            return lane->current->is_resting && !interpreter_is_saving(lane->current);
    return false;
}

void lane_turn_back(const struct language *language, struct interpreter *revived,
                    void (*done)(const char *losses))
{
    struct lane *lane = lane_of(language);
    if (lane->active) {
        set_untold_fate(lane, json_pack("{s:s, s:s}", "state", "rolled_back", "rollback",
                                        "to a snapshot that was restored."));
        tell_fate(lane, lane->active, false);
        job_stop_soon(lane->active->tag, "killed");
        if (lane->active->concluding) /* its cell is over, so it would not hear of the death */
            lane->active->interpreter = NULL;
    }
    if (lane->current)
        interpreter_disown(lane->current);
    set_untold_fate(lane, NULL);
    make_current(lane, revived);
    lane->revived = done;
}

void lane_close_all(void)
{
    closed = true;
}
