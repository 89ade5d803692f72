/* kill: stops one job, or ends a sandbox. */
#include "api/lifecycle.h"
#include "store/retention.h"
#include "tools/format/changes_report.h"
#include "tools/format/job_notes.h"
#include "tools/table.h"

static void on_job_stopped(void *ctx, const struct stop_result *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    const char *id = call_string(call, "process_id");
    json_set_flag(call->structured, "killed", result->reply.killed);
    json_set_string(call->structured, "process_id", id);
    job_notes_add_variables(call, &result->reply.variables, false);
    if (result->sandbox_is_stopped)
        result_succeed(call, NULL, "%s had ended already, and its sandbox is stopped.", id);
    else if (result->reply.killed)
        result_succeed(call, NULL, "Killed %s and what it started. The sandbox is still running.",
                       id);
    else
        result_succeed(call, NULL, "%s had ended already, and left nothing running.", id);
}

static void note_unapplied(struct call *call, const struct killed_sandbox *result)
{
    if (result->unlisted)
        call_note(call,
                  "Any changes that were not applied to %s are gone. They could not be listed: %s",
                  result->project, result->unlisted->message);
    auto_buffer struct buffer refs = { 0 }, text = { 0 };
    if (result->unapplied)
        changes_list_other_refs(&refs, "Gone too:", result->unapplied);
    call_note(call, "%s", buffer_text(&refs));
    if (!result->unapplied || result->unapplied->changes.total == 0)
        return;
    changes_summarize(&text, result->unapplied);
    buffer_puts(&text, "\n");
    changes_list(&text, result->unapplied, call_budget(call, 0) / 4);
    json_object_set_new(call->structured, "changes", changes_to_json(result->unapplied));
    call_note(call, "Its changes that were never applied to %s are gone too: %s", result->project,
              text.data);
}

static void on_killed(void *ctx, const struct killed_sandbox *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    const char *label = call_string(call, "sandbox_id") ?: result->id;
    json_set_string(call->structured, "sandbox_id", result->id);
    json_set_flag(call->structured, "killed", true);
    if (call_flag(call, "delete_files")) {
        note_unapplied(call, result);
        result_succeed(call, NULL, "Killed sandbox %s and deleted its files.", label);
        return;
    }
    auto_free char *retention = retention_format(result->retention_ms);
    result_succeed(call, NULL,
                   "Killed sandbox %s. Its files are kept %s: create_sandbox with name '%s' brings "
                   "them back.",
                   label, retention, label);
}

void tool_kill(struct call *call)
{
    static const struct error ambiguous = {
        ERR_INVALID_ARGUMENT, "process_id ends one process, and delete_files ends the whole "
                              "sandbox. Nothing was done; send only one of them."
    };
    const char *job_id = call_string(call, "process_id");
    bool delete_files = call_flag(call, "delete_files");
    if (job_id && delete_files)
        result_fail(call, &ambiguous);
    else if (job_id)
        api_stop_job(call_operation(call), job_id, on_job_stopped, call);
    else
        api_kill(call_operation(call), delete_files, on_killed, call);
}
