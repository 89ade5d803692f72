#include "guest/exec/outcome.h"

#include <sys/wait.h>

static const char *const status_names[] = {
    [OUTCOME_RUNNING] = "running",   [OUTCOME_OK] = "ok",
    [OUTCOME_ERROR] = "error",       [OUTCOME_CRASHED] = "crashed",
    [OUTCOME_TIMEOUT] = "timeout",   [OUTCOME_KILLED] = "killed",
    [OUTCOME_REJECTED] = "rejected", [OUTCOME_OUT_OF_MEMORY] = "out_of_memory",
};

static const char *const variables_names[] = {
    [VARIABLES_KEPT] = "kept",
    [VARIABLES_FROM_SAVED_STATE] = "rolled_back",
    [VARIABLES_FROM_STANDBY] = "rolled_back",
    [VARIABLES_FROM_SNAPSHOT] = "rolled_back",
    [VARIABLES_RESUMED] = "kept",
    [VARIABLES_LOST] = "lost",
};

void outcome_set_exit_code(struct outcome *outcome, int exit_code)
{
    outcome->status = exit_code == 0 ? OUTCOME_OK : OUTCOME_ERROR;
    outcome->has_exit_code = true;
    outcome->exit_code = exit_code;
}

void outcome_set_wait_status(struct outcome *outcome, int wait_status)
{
    if (!WIFSIGNALED(wait_status)) {
        outcome_set_exit_code(outcome, WEXITSTATUS(wait_status));
        return;
    }
    outcome->signal = WTERMSIG(wait_status);
    outcome_set_exit_code(outcome, 128 + outcome->signal);
    outcome->status = OUTCOME_CRASHED;
}

void outcome_override_status(struct outcome *outcome, enum outcome_status status)
{
    outcome->status = status;
    outcome->has_exit_code = false;
    outcome->exit_code = outcome->signal = 0;
}

bool outcome_is_undone(const struct outcome *outcome)
{
    return outcome->notice.variables == VARIABLES_FROM_STANDBY ||
           outcome->notice.variables == VARIABLES_FROM_SNAPSHOT;
}

void state_notice_describe(const struct state_notice *notice, json_t *reply)
{
    json_set_string(reply, "state", variables_names[notice->variables]);
    if (notice->variables == VARIABLES_FROM_STANDBY)
        json_set_string(reply, "rollback", notice->summary);
    else if (notice->variables == VARIABLES_FROM_SNAPSHOT)
        json_set_string(reply, "rollback", "to a snapshot that was restored.");
    else if (notice->variables == VARIABLES_RESUMED)
        json_object_set_new(reply, "resumed", json_from_text(notice->summary));
    else if (notice->variables == VARIABLES_LOST && notice->is_after_stop)
        json_object_set_new(reply, "not_resumed", json_from_text(notice->summary));
}

static json_t *buffer_to_json(const struct buffer *text)
{
    return json_from_bytes(text->data, text->length);
}

static void describe_exit(const struct outcome *outcome, json_t *reply)
{
    json_set_string(reply, "status", status_names[outcome->status]);
    if (outcome->has_exit_code)
        json_set_count(reply, "exit_code", (uint64_t)outcome->exit_code);
    if (outcome->signal)
        json_set_count(reply, "signal", (uint64_t)outcome->signal);
    if (outcome->exception_name.length > 0)
        json_object_set_new(reply, "exception",
                            json_pack("{s:o, s:o}", "name",
                                      buffer_to_json(&outcome->exception_name), "message",
                                      buffer_to_json(&outcome->exception_message)));
}

static void set_if_true(json_t *reply, const char *name, bool flag)
{
    if (flag)
        json_set_flag(reply, name, true);
}

json_t *outcome_to_json(const struct outcome *outcome)
{
    json_t *reply = json_object();
    /* Until a job has ended, a stop or an OOM kill can still override what its code exited with. */
    if (outcome->is_final)
        describe_exit(outcome, reply);
    else
        json_set_string(reply, "status", status_names[OUTCOME_RUNNING]);
    json_set_count(reply, "duration_ms", outcome->duration_ms);
    if (outcome->interpreter.length > 0)
        json_object_set_new(reply, "interpreter", buffer_to_json(&outcome->interpreter));

    state_notice_describe(&outcome->notice, reply);
    if (outcome->notice.variables == VARIABLES_FROM_STANDBY)
        json_set_count(reply, "rolled_back_to", outcome->notice.cell);
    set_if_true(reply, "lost_before", outcome->notice_predates_job);

    if (*outcome->beside)
        json_set_string(reply, "beside", outcome->beside);
    set_if_true(reply, "own_process", outcome->own_process);
    set_if_true(reply, "left_running", outcome->left_running);
    set_if_true(reply, "by_restore", outcome->by_restore);
    set_if_true(reply, "with_sandbox", outcome->with_sandbox);
    if (outcome->stop_cause)
        json_set_string(reply, "stop_cause", outcome->stop_cause);
    return reply;
}

void outcome_clear(struct outcome *outcome)
{
    buffer_clear(&outcome->interpreter);
    buffer_clear(&outcome->exception_name);
    buffer_clear(&outcome->exception_message);
}
