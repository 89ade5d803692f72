/* snapshot: saves, restores or deletes a snapshot. */
#include "api/snapshot.h"

#include <inttypes.h>

#include "backends/backend.h"
#include "tools/format/notices.h"
#include "tools/format/processes.h"
#include "tools/format/snapshot_notes.h"
#include "tools/table.h"

#define MAX_HANDLES_TEXT 600

static void fail_with_name(struct call *call, const struct snapshot_result *result,
                           const struct error *err)
{
    if (result->name)
        json_set_string(call->structured, "name", result->name);
    result_fail(call, err);
}

static void describe_snapshot(struct call *call, const struct snapshot_result *result)
{
    json_set_string(call->structured, "name", result->name);
    for (size_t i = 0; i < result->mount_count; i++)
        if (result->mounts[i].writable)
            call_note(call,
                      "Warning: %s is a host folder, which snapshots leave out: changes there "
                      "cannot be undone.",
                      result->mounts[i].path);
    json_set_count(call->structured, "bytes", result->bytes);
}

static void on_saved(void *ctx, const struct snapshot_result *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        fail_with_name(call, result, err);
        return;
    }
    describe_snapshot(call, result);
    json_set_string(call->structured, "state", "kept");
    snapshot_note_checkpoint(call, &result->checkpoint);
    json_set_count(call->structured, "added_bytes", result->added_bytes);
    result_succeed(
        call, NULL,
        "Saved snapshot '%s' (%" PRIu64 " bytes, %" PRIu64 " of them new) of /workspace, "
        "the home folder and the system%s.",
        result->name, result->bytes, result->added_bytes,
        result->checkpoint.outcome == CHECKPOINT_MADE ? ", with Python's variables" : "");
}

static void note_stopped(struct call *call, const struct process_list *processes)
{
    json_t *stopped = json_array();
    if (processes->length > 0)
        call_note(call, "Stopped these, as their jobs were using files that the restore replaced. "
                        "Start again any that you need:");
    for (size_t i = 0; i < processes->length; i++) {
        auto_buffer struct buffer line = { 0 };
        json_t *process = process_show(call, &processes->items[i], &line);
        json_object_del(process, "process_id");
        json_array_append_new(stopped, process);
        call_note(call, "  %s", line.data);
    }
    if (processes->total > processes->length)
        call_note(call, "  and %" PRIu64 " more", processes->total - processes->length);
    json_object_set_new(call->structured, "stopped", stopped);
}

static void note_interpreters(struct call *call, const struct rollback_reply *rollback)
{
    if (*rollback->closed_files)
        call_note(call, "Interpreters' handles on these files were closed; open them again: %.*s.",
                  MAX_HANDLES_TEXT, rollback->closed_files);
    if (*rollback->ended_interpreters)
        call_note(call,
                  "Interpreters that could not let go of replaced files were ended: %.100s. The "
                  "next call in each says what became of its variables.",
                  rollback->ended_interpreters);
}

static void on_restored(void *ctx, const struct snapshot_result *result, const struct error *err)
{
    struct call *call = ctx;
    const struct rollback_reply *rollback = result->rollback;
    if (result->saved_by)
        call_note(call, "Snapshot '%s' was saved by another sandbox, %s.", result->name,
                  result->saved_by);
    if (!rollback) {
        fail_with_name(call, result, err);
        return;
    }
    note_stopped(call, &rollback->stopped);
    note_interpreters(call, rollback);
    if (err) {
        fail_with_name(call, result, err);
        return;
    }
    describe_snapshot(call, result);
    json_set_string(call->structured, "state", variables_state_names[rollback->state]);
    snapshot_note_variables(call, rollback->has_variables, rollback->reason ?: "");
    snapshot_note_system(call, &result->system);
    json_set_flag(call->structured, "restarted", result->system.is_pending);
    if (result->system.is_pending)
        call_note(call, "On this backend, restoring the system restarts the sandbox, so all its "
                        "programs have stopped.");
    snapshot_note_losses(call, rollback->losses);
    auto_free char *line = notice_describe_restore(result->name, rollback->outcome);
    result_succeed(call, NULL, "%s", line);
}

static void delete_snapshot(struct call *call, const char *name)
{
    struct error err = { ERR_INVALID_ARGUMENT,
                         "Pass the name of the snapshot to delete, from list_sandboxes." };
    if (!name || api_snapshot_delete(call_operation(call), name, &err) < 0) {
        result_fail(call, &err);
        return;
    }
    json_set_string(call->structured, "name", name);
    result_succeed(call, NULL, "Deleted snapshot '%s'.", name);
}

void tool_snapshot(struct call *call)
{
    const char *name = call_string(call, "name");
    if (call_string_is(call, "action", "save"))
        api_snapshot_save(call_operation(call), name, on_saved, call);
    else if (call_string_is(call, "action", "restore"))
        api_snapshot_restore(call_operation(call), name, on_restored, call);
    else
        delete_snapshot(call, name);
}
