#include "guest/exec/session.h"

#include <stdio.h>

#include "base/memory.h"
#include "guest/exec/shell_record.h"
#include "guest/exec/start_image.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MAX_STATE (16 * MIB)

/* A busy shell that a copy has replaced as the current interpreter. See session.h. */
struct detached {
    struct job *job;
    struct buffer state_before;
    bool obsolete; /* a reset has happened since, so nothing is merged */
    LIST_ENTRY(detached) link;
};

static struct session {
    struct interpreter *current;
    struct job *active; /* the job that has the current interpreter */
    TAILQ_HEAD(, job) queue;
    LIST_HEAD(, detached) detached;
    struct buffer to_merge;
    bool active_has_directory; /* so the interpreter is not in its usual one */

    /* The variables that were last given to the sandbox while it ran. They are kept after a cell
     * has passed them on, since a rollback may undo that cell. */
    struct buffer new_variables;
    bool variables_are_due;

    int saved_state;                      /* the state file of an interpreter that died, or -1 */
    struct state_notice notice;           /* pending until a reply has carried it */
    uint64_t notice_tag;                  /* of the job whose outcome has the notice, or 0 */
    void (*restored)(const char *losses); /* set while session_restore is under way */
    bool advancing;
} sessions[LANGUAGE_SLOTS];

static bool closed;

static struct session *session_of(const struct language *language)
{
    struct session *session = &sessions[language_slot(language)];
    if (!session->queue.tqh_last) {
        TAILQ_INIT(&session->queue);
        session->saved_state = -1;
    }
    return session;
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
    if (lseek(interpreter->saved_state, 0, SEEK_SET) < 0 ||
        read_all(interpreter->saved_state, MAX_STATE, into) < 0)
        buffer_truncate(into, start);
    buffer_append(into, "", 1);
}

static void detach_active(struct session *session)
{
    struct detached *entry = xmalloc(sizeof *entry);
    *entry = (struct detached){ .job = session->active };
    append_state(&entry->state_before, session->current);
    LIST_INSERT_HEAD(&session->detached, entry, link);
    session->active = NULL;
}

/* If the interpreter is a detached one, queues its changes for merging, and kills it. */
static void merge_detached(struct session *session, struct interpreter *interpreter)
{
    struct detached *entry;
    LIST_FOREACH (entry, &session->detached, link)
        if (entry->job->interpreter == interpreter)
            break;
    if (!entry)
        return;

    if (interpreter->state_is_current && !entry->obsolete && session->to_merge.length < MAX_STATE) {
        buffer_append(&session->to_merge, entry->state_before.data, entry->state_before.length);
        append_state(&session->to_merge, interpreter);
    }
    retire(interpreter);
    entry->job->interpreter = NULL;
    LIST_REMOVE(entry, link);
    buffer_clear(&entry->state_before);
    free(entry);
}

static void set_notice(struct session *session, struct state_notice notice)
{
    session->notice = notice;
    session->notice_tag = 0;
}

static void clear_notice(struct session *session)
{
    set_notice(session, (struct state_notice){ .variables = VARIABLES_KEPT });
}

/* A later rollback must not hide a loss that has not been reported yet. */
static void add_notice(struct session *session, struct state_notice notice)
{
    if (session->notice.variables != VARIABLES_LOST)
        set_notice(session, notice);
}

/* Copies the pending notice, if there is one, into the job's outcome. */
static void attach_notice(struct session *session, struct job *job, bool predates_job)
{
    if (session->notice.variables == VARIABLES_KEPT)
        return;
    job->outcome.notice = session->notice;
    job->outcome.notice_predates_job = predates_job;
    session->notice_tag = job->tag;
}

static enum variables_state variables_after_death(const struct interpreter *dead, bool in_cell)
{
    if (dead->saved_state < 0)
        return in_cell || dead->cells_started > 0 ? VARIABLES_LOST : VARIABLES_KEPT;
    return dead->cell > 0 && !dead->state_is_current ? VARIABLES_FROM_SAVED_STATE : VARIABLES_KEPT;
}

/* Returns false if no restore was under way. */
static bool finish_restore(struct session *session, const char *losses)
{
    void (*restored)(const char *) = session->restored;
    session->restored = NULL;
    if (restored)
        restored(losses);
    return restored;
}

static void on_died(struct interpreter *dead)
{
    struct session *session = session_of(dead->language);
    if (dead != session->current) {
        merge_detached(session, dead);
        return;
    }
    if (finish_restore(session, NULL)) {
        session->current = NULL;
        return;
    }
    enum variables_state variables = variables_after_death(dead, session->active);
    if (variables != VARIABLES_KEPT) {
        add_notice(session, (struct state_notice){ .variables = variables });
        if (session->active)
            attach_notice(session, session->active, false);
    }
    if (session->active)
        session->active->interpreter = NULL;
    session->current = NULL;
    session->saved_state = take_fd(&dead->saved_state);
}

static void on_rolled_back(struct interpreter *interpreter, bool in_cell)
{
    struct session *session = session_of(interpreter->language);
    const struct rollback *rollback = &interpreter->rollback;
    session->variables_are_due = true;
    if (finish_restore(session, buffer_text(&rollback->summary)))
        return;
    struct state_notice notice = { .variables = VARIABLES_FROM_STANDBY, .cell = rollback->cell };
    auto_buffer struct buffer summary = { 0 };
    buffer_puts(&summary, buffer_text(&rollback->summary));
    if (session->notice.variables == VARIABLES_RESUMED && *session->notice.summary)
        buffer_printf(&summary, " Earlier, these did not outlast the stop: %s.",
                      session->notice.summary);
    snprintf(notice.summary, sizeof notice.summary, "%s", buffer_text(&summary));
    add_notice(session, notice);
    if (session->active)
        attach_notice(session, session->active, !in_cell);
}

static void on_saved(struct interpreter *interpreter)
{
    if (!interpreter->language->context &&
        interpreter == session_of(interpreter->language)->current)
        shell_record_update(interpreter->saved_state);
}

static void make_current(struct session *session, struct interpreter *interpreter)
{
    session->current = interpreter;
    if (!interpreter)
        return;
    interpreter->died = on_died;
    interpreter->rolled_back = on_rolled_back;
    interpreter->saved = on_saved;
}

void session_warm_up(const struct language *language, const char *preload, file_trace_cb *accessed)
{
    struct session *session = session_of(language);
    struct interpreter_spec spec = { language, tag_idle(), .saved_state = -1, .preload = preload,
                                     .accessed = accessed };
    struct error err; /* ignored: the first cell tries again, and reports the error */
    if (session->current)
        retire(session->current);
    make_current(session, interpreter_start(&spec, &err));
}

/* A new interpreter starts from the session's saved state, in the current one's working
 * directory. */
static struct interpreter_spec spec_for(const struct session *session, const struct job *job)
{
    bool is_fresh = job->reset || !session->current || interpreter_is_unused(session->current);
    const struct interpreter *source = is_fresh ? NULL : session->current;
    int saved = job->reset ? -1 : session->saved_state;
    bool is_elsewhere = session->active && session->active_has_directory;
    return (struct interpreter_spec){ .language = job->language,
                                      .tag = job->tag,
                                      .saved_state = source ? source->saved_state : saved,
                                      .cwd_of = source && !is_elsewhere ? source->process.pid : 0 };
}

static void add_setting(struct cell *cell, const char *verb, const char *argument)
{
    buffer_printf(&cell->settings, "%s %s", verb, argument);
    buffer_append(&cell->settings, "", 1);
}

static void add_variables(struct cell *cell, const char *verb, const struct buffer *variables)
{
    for (size_t at = 0; at < variables->length; at += strlen(variables->data + at) + 1)
        add_setting(cell, verb, variables->data + at);
}

/* The directory is checked only now, as the job before this one may have made it. */
static int prepare_settings(const struct session *session, struct job *job, struct error *err)
{
    struct cell *cell = &job->cell;
    auto_free char *inside = cell->directory ? xasprintf("%s/.", cell->directory) : NULL;
    if (inside && access(inside, X_OK) < 0)
        return fail(err, errno == ENOENT ? ERR_NOT_FOUND : ERR_INVALID_ARGUMENT,
                    "Nothing was run, as cwd %.500s cannot be entered: %m. Give a directory in the "
                    "sandbox; a relative one starts at %s.",
                    cell->directory, guest.start_directory ?: guest.workspace);

    bool resumes = job->language->saves_state && !job->reset && !job->streamed;
    auto_free char *record = resumes ? shell_record_earlier() : NULL;
    if (record) {
        add_setting(cell, shell_record_rewinds() ? "rewind" : "resume", record);
        job->outcome.notice.variables = VARIABLES_RESUMED;
    }
    if (session->variables_are_due)
        add_variables(cell, "keep", &session->new_variables);
    if (cell->directory)
        add_setting(cell, "cd", cell->directory);
    add_variables(cell, "set", &cell->variables);
    return 0;
}

void session_pass_on_variables(const struct buffer *variables)
{
    for (const struct language *each = languages; each < languages + LANGUAGE_COUNT; each++) {
        struct session *session = session_of(each);
        if (!session->current && session->saved_state < 0 && !each->saves_state)
            continue; /* a new process has them from its start */
        if (!session->variables_are_due || session->new_variables.length > MAX_STATE)
            buffer_clear(&session->new_variables);
        buffer_append(&session->new_variables, variables->data, variables->length);
        session->variables_are_due = true;
    }
    shell_record_override(variables);
}

static int begin_own_process(struct session *session, struct job *job, struct error *err)
{
    if (prepare_settings(session, job, err) < 0)
        return -1;
    struct interpreter_spec spec = spec_for(session, job);
    spec.only_cell = &job->cell;
    spec.input = &job->stdin_pipe;
    spec.terminal = job->terminal;
    spec.window = job->streamed ? &job->window : NULL;
    struct interpreter *interpreter = interpreter_start(&spec, err);
    if (!interpreter)
        return -1;
    if (!job->reset)
        buffer_append(&job->cell.to_merge, session->to_merge.data, session->to_merge.length);

    auto_buffer struct buffer input = buffer_take(&job->cell.input);
    bool more_may_come = job->background || job->streamed;
    if (stdin_pipe_write(&job->stdin_pipe, &input, !more_may_come, err) < 0 ||
        job_begin(job, interpreter, err) < 0) {
        interpreter_kill(interpreter);
        return -1;
    }
    job->outcome.own_process = true;
    return 0;
}

static void discard_history(struct session *session)
{
    struct detached *entry;
    LIST_FOREACH (entry, &session->detached, link)
        entry->obsolete = true;
    buffer_clear(&session->to_merge);
    clear_notice(session);
}

static int replace_interpreter(struct session *session, struct job *job, struct error *err)
{
    struct interpreter_spec spec = spec_for(session, job);
    struct interpreter *fresh = interpreter_start(&spec, err);
    if (!fresh)
        return -1;

    if (session->active && session->current) {
        memcpy(job->outcome.beside, session->active->id, sizeof job->outcome.beside);
        detach_active(session);
    } else if (session->current) {
        retire(session->current);
    }
    if (job->reset)
        discard_history(session);
    if (job->reset && job->language->saves_state)
        shell_record_discard();
    closep(&session->saved_state);
    make_current(session, fresh);
    return 0;
}

static bool is_outdated(const struct interpreter *interpreter)
{
    return interpreter_is_unused(interpreter) &&
           !language_is_unchanged(interpreter->language, interpreter->program);
}

static bool has_outdated_image(struct interpreter *interpreter)
{
    auto_free char *image = interpreter->start_image;
    interpreter->start_image = NULL;
    return image && !start_image_verify(image);
}

static int begin_cell(struct session *session, struct job *job, struct error *err)
{
    bool reusable =
        session->current && !session->active && !job->reset && !is_outdated(session->current);
    if (prepare_settings(session, job, err) < 0 ||
        (!reusable && replace_interpreter(session, job, err) < 0) ||
        (has_outdated_image(session->current) && replace_interpreter(session, job, err) < 0))
        return -1;
    session->variables_are_due = false;
    session->active_has_directory = job->cell.directory;
    attach_notice(session, job, true);
    session->active = job;
    job->cell.to_merge = buffer_take(&session->to_merge);
    return job_begin(job, session->current, err);
}

bool session_is_blocked(const struct language *language)
{
    const struct job *active = session_of(language)->active;
    return active && active->answered && !job_is_stopping(active);
}

static bool can_start_next(const struct session *session, const struct language *language)
{
    return !session->active || (language->saves_state && session_is_blocked(language));
}

void session_advance(const struct language *language)
{
    struct session *session = session_of(language);
    if (session->advancing)
        return;
    session->advancing = true;
    while (!closed && !TAILQ_EMPTY(&session->queue) && can_start_next(session, language)) {
        struct job *job = TAILQ_FIRST(&session->queue);
        struct error err;
        TAILQ_REMOVE(&session->queue, job, queue);
        job_transition(job, JOB_DISPATCH);
        if (begin_cell(session, job, &err) < 0)
            job_fail(job, &err);
    }
    session->advancing = false;
}

void session_submit(struct job *job)
{
    struct session *session = session_of(job->language);
    struct error err;
    if (job->own_process) {
        job_transition(job, JOB_DISPATCH);
        if (begin_own_process(session, job, &err) < 0)
            job_fail(job, &err);
        return;
    }
    job_transition(job, JOB_ENQUEUE);
    TAILQ_INSERT_TAIL(&session->queue, job, queue);
    session_advance(job->language);
}

struct job *session_blocker(const struct job *job)
{
    return job->state == JOB_QUEUED ? session_of(job->language)->active : NULL;
}

struct state_notice session_take_state_notice(const struct job *job)
{
    struct session *session = session_of(job->language);
    if (session->notice_tag != job->tag)
        return (struct state_notice){ .variables = VARIABLES_KEPT };
    struct state_notice notice = session->notice;
    clear_notice(session);
    return notice;
}

void session_return_state_notice(const struct language *language, const struct state_notice *notice)
{
    struct session *session = session_of(language);
    struct state_notice newer = session->notice;
    bool has_newer = newer.variables != VARIABLES_KEPT;
    set_notice(session, *notice);
    if (has_newer)
        add_notice(session, newer);
    if (session->active)
        attach_notice(session, session->active, !has_newer);
}

bool session_has_unreported_death(const struct language *language)
{
    const struct session *session = session_of(language);
    return session->notice.variables == VARIABLES_FROM_STANDBY ||
           (session->current && interpreter_is_rolling_back(session->current));
}

void session_set_state_notice(const struct language *language, const struct state_notice *notice)
{
    set_notice(session_of(language), *notice);
}

void session_dequeue(struct job *job)
{
    if (job->state == JOB_QUEUED)
        TAILQ_REMOVE(&session_of(job->language)->queue, job, queue);
}

void session_release(struct job *job)
{
    struct session *session = session_of(job->language);
    if (session->active == job)
        session->active = NULL;
    else if (job->interpreter)
        merge_detached(session, job->interpreter);
    session_advance(job->language);
}

struct interpreter *session_interpreter(const struct language *language)
{
    return session_of(language)->current;
}

bool session_is_busy(const struct language *language)
{
    const struct session *session = session_of(language);
    return session->active || !TAILQ_EMPTY(&session->queue);
}

bool session_is_saving(const struct language *language)
{
    const struct interpreter *current = session_of(language)->current;
    return current && current->state == INTERPRETER_SAVING;
}

bool session_needs_state(const struct job *job)
{
    const struct session *session = session_of(job->language);
    return session->active != job || !TAILQ_EMPTY(&session->queue);
}

bool session_is_resting(pid_t pid)
{
    for (const struct session *session = sessions; session < sessions + LANGUAGE_SLOTS; session++)
        if (session->current && session->current->process.pid == pid)
            return session->current->is_resting && session->current->state != INTERPRETER_SAVING;
    return false;
}

void session_restore(const struct language *language, struct interpreter *restored,
                     void (*done)(const char *losses))
{
    struct session *session = session_of(language);
    if (session->active) {
        set_notice(session, (struct state_notice){ .variables = VARIABLES_FROM_SNAPSHOT });
        attach_notice(session, session->active, false);
        job_kill_soon(session->active->tag);
        if (session->active->state ==
            /* The job's cell is over, so it gets no `exited` when the interpreter dies. */
            JOB_CLEANING_UP)
            session->active->interpreter = NULL;
    }
    if (session->current)
        interpreter_disown(session->current);
    clear_notice(session);
    make_current(session, restored);
    session->restored = done;
}

const struct language *session_open_context(const struct language *base, const char *name,
                                            const char *directory, struct error *err)
{
    const struct language *context = language_find_context(name);
    for (size_t slot = LANGUAGE_COUNT; !context && slot < LANGUAGE_SLOTS; slot++)
        if (!language_in_slot(slot)->context && !session_is_busy(language_in_slot(slot)))
            context = language_add_context(slot, base, name, directory);
    if (!context)
        error_set(err, ERR_LIMIT, "A sandbox runs at most %d contexts. Remove one.", MAX_CONTEXTS);
    return context;
}

void session_end(const struct language *language)
{
    static const struct error ended = {
        ERR_CONFLICT, "The code did not run, as its context was restarted or removed."
    };
    struct session *session = session_of(language);
    while (!TAILQ_EMPTY(&session->queue))
        job_fail(TAILQ_FIRST(&session->queue), &ended);
    session_restore(language, NULL, NULL);
    discard_history(session);
    closep(&session->saved_state);
    if (language->context)
        language_remove_context(language);
}

void session_restore_shell(void)
{
    struct session *session = session_of(language_find("bash"));
    struct interpreter *shell = session->current;
    bool is_used = shell && !interpreter_is_unused(shell);
    enum shell_restore found =
        shell_record_restore(is_used && !session->active && shell->state_is_current);
    if (found == SHELL_NOT_IN_SNAPSHOT)
        return;
    if (is_used && found == SHELL_KEPT) {
        interpreter_send(shell, "chdir\n");
    } else if (is_used) {
        if (session->active)
            detach_active(session);
        else
            retire(shell);
        session->current = NULL;
    }
    discard_history(session);
    closep(&session->saved_state);
}

void session_close_all(void)
{
    closed = true;
    /* A cell's result is sent before the state is saved, so a stop can overtake the saving. */
    for (struct session *session = sessions; session < sessions + LANGUAGE_SLOTS; session++)
        if (session->current)
            interpreter_finish_saving(session->current, STOP_GRACE_MS / 2);
    shell_record_flush();
}
