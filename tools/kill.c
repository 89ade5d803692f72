#include "sandbox/core/pause.h"
#include "tools/format/job_notes.h"

/* A sandbox that a limit keeps from running has no processes. */
static int answer_for_stopped_sandbox(struct call *call)
{
    const char *id = json_get_string(call->args, "process_id", "");
    json_set_flag(call->facts, "killed", false);
    json_set_string(call->facts, "process_id", id);
    call_succeed(call, NULL, "%s had ended already, and its sandbox is stopped.", id);
    return 0;
}

static void on_process_stopped(void *ctx, json_t *reply, const struct buffer *body,
                               const struct error *err)
{
    struct call *call = ctx;
    const char *id = json_get_string(call->args, "process_id", "");
    sandbox_allow_freeze(task_of(call)->box);
    if (err) {
        if (task_of(call)->box->notices.is_over_quota)
            answer_for_stopped_sandbox(call);
        else
            call_fail(call, err);
        return;
    }
    bool killed = json_get_flag(reply, "killed");
    json_set_flag(call->facts, "killed", killed);
    json_set_string(call->facts, "process_id", id);
    job_notes_add_state(call, reply);
    if (killed)
        call_succeed(call, NULL, "Killed %s and what it started. The sandbox is still running.",
                     id);
    else
        call_succeed(call, NULL, "%s had ended already, and left nothing running.", id);
}

static void stop_process(void *ctx, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        call_fail(call, err);
        return;
    }
    sandbox_wake(task_of(call)->box);
    sandbox_inhibit_freeze(task_of(call)->box);
    json_t *args = json_pack("{s:O}", "job", json_object_get(call->args, "process_id"));
    task_request(call,
                 &(struct request_spec){
                     .op = "stop", .args = args, .is_control = true, .done = on_process_stopped });
}

static int kill_process(struct call *call, struct error *err)
{
    if (json_get_flag(call->args, "delete_files"))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "process_id ends one process, and delete_files ends the whole sandbox. Nothing "
                    "was done; send only one of them.");
    struct sandbox *box = task_open_sandbox(call, false, err);
    if (!box)
        return err->code == ERR_LIMIT ? answer_for_stopped_sandbox(call) : -1;
    if (sandbox_has_queue(box)) /* it may be frozen for a snapshot */
        sandbox_when_ready(box, stop_process, call);
    else
        stop_process(call, NULL);
    return 0;
}

static void on_sandbox_stopped(struct sandbox_hook *watcher, struct sandbox *box)
{
    struct task *task = container_of(watcher, struct task, stop_watcher);
    struct call *call = task->call;
    const char *label = json_get_string(call->args, "sandbox_id", task->killed.id);
    json_set_string(call->facts, "sandbox_id", task->killed.id);
    json_set_flag(call->facts, "killed", true);
    if (json_get_flag(call->args, "delete_files")) {
        call_succeed(call, NULL, "Killed sandbox %s and deleted its files.", label);
        return;
    }
    auto_free char *retention = retention_format(task->killed.retention_ms);
    call_succeed(call, NULL,
                 "Killed sandbox %s. Its files are kept %s: create_sandbox with name '%s' brings "
                 "them back.",
                 label, retention, label);
}

static int kill_sandbox(struct call *call, struct error *err)
{
    struct task *task = task_of(call);
    int outcome = client_kill(client_of(call), json_get_string(call->args, "sandbox_id", NULL),
                              json_get_flag(call->args, "delete_files"), &task->killed, err);
    if (outcome == 0 && task->killed.stopping)
        sandbox_add_hook(task->killed.stopping, HOOK_STOPPED, &task->stop_watcher,
                         on_sandbox_stopped);
    else if (outcome == 0)
        on_sandbox_stopped(&task->stop_watcher, NULL);
    return outcome;
}

void tool_kill(struct call *call, struct sandbox *box)
{
    struct error err;
    bool one_process = json_object_get(call->args, "process_id");
    if ((one_process ? kill_process(call, &err) : kill_sandbox(call, &err)) < 0)
        call_fail(call, &err);
}
