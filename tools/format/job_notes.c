#include "tools/format/job_notes.h"

#include <inttypes.h>

#include "backends/backend.h"
#include "base/text.h"
#include "tools/format/network.h"
#include "tools/format/pictures.h"

#define TRUNCATED "Output truncated (--max-output)"

/* Says where the complete output is, after `cause`. */
static void note_log_path(struct call *call, const struct output_log *log, const char *cause)
{
    if (log->path)
        call_note(call, "%s; %s is in %s", cause,
                  log->is_incomplete ? "its start, up to 64 MiB," : "all of it", log->path);
    else
        call_note(call, "%s; it could not be saved (%.40s)%s%s", cause, log->error,
                  log->start ? ", and only its start is in " : ".", log->start ?: "");
}

static void offer_log(struct call *call, const struct job_reply *reply, const char *cause)
{
    note_log_path(call, &reply->log, cause);
    if (reply->log.path)
        json_set_string(call->structured, "output_path", reply->log.path);
}

static void note_logs(struct call *call, const struct job_reply *reply)
{
    if (reply->truncated)
        offer_log(call, reply, TRUNCATED);
    else if (reply->not_utf8)
        offer_log(call, reply, "Output that is not UTF-8 is shown as U+FFFD (iconv converts it)");
    else if (reply->redrawn)
        offer_log(call, reply, "Output that was drawn over (progress) is omitted");
    else if (reply->from_record && reply->log.is_named)
        offer_log(call, reply, "Its output was saved");

    if (reply->has_earlier_log)
        note_log_path(call, &reply->earlier_log, "Output between calls is abridged");
}

void job_notes_add_cut(struct call *call, const struct job_reply *reply)
{
    if (reply->truncated)
        return;
    json_set_flag(call->structured, "truncated", true);
    offer_log(call, reply, TRUNCATED);
}

void job_notes_explain_findings(const struct findings *findings, struct buffer *lines)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct hazard_rule *rule = &hazard_rules[findings->items[i].hazard];
        buffer_printf(lines, "Line %" PRIu64 ", %s (%s): %s\n", findings->items[i].line, rule->name,
                      rule->severity, rule->advice);
    }
}

static void note_findings(struct call *call, const struct findings *findings)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < findings->count; i++) {
        const struct hazard_rule *rule = &hazard_rules[findings->items[i].hazard];
        json_array_append_new(entries,
                              json_pack("{s:s, s:s, s:I, s:s}", "rule", rule->name, "severity",
                                        rule->severity, "line", (json_int_t)findings->items[i].line,
                                        "advice", rule->advice));
    }
    json_object_set_new(call->structured, "findings", entries);
    job_notes_explain_findings(findings, &call->notes);
}

static void note_limits(struct call *call, const struct exec_result *result)
{
    const struct limits *limits = result->limits;
    /* Kinds that share a name are adjacent. */
    const struct {
        const char *name, *before;
        uint64_t value;
        const char *after;
    } notes[LIMIT_KINDS] = {
        [LIMIT_MEMORY] = { "memory_mb",
                           "A process was killed for passing the sandbox's memory limit of",
                           limits->memory_mb,
                           "MB (memory_mb; the server's --memory-mb). Work on smaller pieces.", },
        [LIMIT_MEMORY_DIRECTORIES] = { "memory_mb",
            "/dev/shm may take half and /run a quarter of the memory limit of", limits->memory_mb,
            "MB (memory_mb; the server's --memory-mb). Use /tmp, which is on disk.", },
        [LIMIT_PIDS] = { "pids", "The sandbox met its limit of", limits->pids,
                         "processes and threads (the server's --pids). Start fewer at a time.", },
        [LIMIT_LEFTOVERS] = { "pids", "Processes left by an earlier call had filled the limit of",
                              limits->pids, "(the server's --pids), and were killed.", },
        [LIMIT_DISK] = { "disk_mb", "The sandbox's files are over its disk limit of",
                         result->disk_share_mb ?: limits->disk_mb,
                         result->disk_share_mb ? "MB, which is what your other sandboxes and snapshots leave of the server's "
                           "--quota-disk, so code that writes more is killed. Delete some." :
                         "MB (disk_mb; the server's --disk-mb), so code that writes more is "
                         "killed. Delete some; /tmp and " GUEST_LOGS " count too.", },
        [LIMIT_OPEN_FILES] = { "open_files", "A process may have", limits->open_files,
                               "files and sockets open (the server's --open-files). Close some.", },
    };
    json_auto_t *names = json_array();
    const char *last = "";
    for (size_t kind = 0; kind < LIMIT_KINDS; kind++) {
        if (!result->reply.limits_hit[kind])
            continue;
        call_note(call, "%s %" PRIu64 " %s", notes[kind].before, notes[kind].value,
                  notes[kind].after);
        if (!streq(last, notes[kind].name))
            json_array_append_new(names, json_string(notes[kind].name));
        last = notes[kind].name;
    }
    if (json_array_size(names) > 0)
        json_object_set(call->structured, "limits_met", names);
}

static void note_rollback(struct call *call, const struct variables_report *variables)
{
    if (variables->lost_before)
        call_note(call, "The interpreter had died before this call. Variables were rolled back %s",
                  variables->rollback ?: "by one call.");
    else
        call_note(call, "Variables were rolled back %s",
                  variables->rollback ?: "to the end of the call before this one.");
    if (variables->has_rolled_back_to)
        json_set_count(call->structured, "rolled_back_to", variables->rolled_back_to);
}

void job_notes_add_variables(struct call *call, const struct variables_report *variables,
                             bool timed_out)
{
    if (variables->beside)
        call_note(call, "This ran in a second shell, as %s still has the first.",
                  variables->beside);
    if (variables->with_sandbox || variables->own_process)
        return;
    if (variables->resumed && *variables->resumed)
        call_note(call, "Python's variables outlasted the stop. These did not: %s.",
                  variables->resumed);
    if (variables->not_resumed)
        call_note(call, "Python's variables did not outlast the stop, as %s.",
                  variables->not_resumed);
    else if (variables->state == VARIABLES_ROLLED_BACK)
        note_rollback(call, variables);
    else if (variables->state == VARIABLES_LOST && variables->lost_before)
        call_note(call, "Variables were lost: the interpreter had died before this call.");
    else if (variables->state == VARIABLES_LOST)
        call_note(call, "Variables were lost: the next call starts a fresh interpreter.");
    else if (timed_out)
        call_note(call, "Variables were kept.");
}

static void note_process(struct call *call, const struct exec_result *result)
{
    const struct job_reply *reply = &result->reply;
    if (reply->from_record && json_string_length(json_object_get(call->args, "stdin")))
        call_note(call, "It had ended already, so stdin was not delivered.");
    if (reply->status == EXEC_CRASHED &&
        (call_string_is(call, "language", "c") || call_string_is(call, "language", "cpp")))
        call_note(call, "To find the line, compile it in bash with -g -fsanitize=address.");
    if (reply->by_restore)
        call_note(call, "A restore ended it, as it was using files that were replaced.");
    if (reply->left_running)
        call_note(call, "It left processes running; kill with process_id %s ends them.",
                  result->job_id);
}

static void add_driver_notes(struct call *call, const struct reply_list *notes)
{
    if (notes->length == 0)
        return;
    json_t *entries = json_array();
    for (size_t i = 0; i < notes->length; i++) {
        call_note(call, "%s", reply_string(notes, i));
        json_array_append_new(entries, json_string(reply_string(notes, i)));
    }
    json_object_set_new(call->structured, "notes", entries);
}

static void add_pictures(struct call *call, const struct exec_result *result)
{
    if (result->picture_count == 0)
        return;
    json_t *entries = json_array();
    for (size_t i = 0; i < result->picture_count; i++) {
        const struct picture *picture = &result->pictures[i];
        auto_buffer struct buffer size = { 0 };
        json_array_append_new(entries, picture_show(call, picture, &size));
        if (picture->report.reason)
            call_note(call, "Picture %s is not shown, as %s.", picture->path,
                      picture->report.reason);
        else
            call_note(call, "Picture: %s (%s)", picture->path, size.data);
    }
    if (result->reply.pictures.total > result->picture_count)
        call_note(call, "%" PRIu64 " more are in the same folder; read_file shows one.",
                  result->reply.pictures.total - result->picture_count);
    json_object_set_new(call->structured, "pictures", entries);
}

void job_notes_add(struct call *call, const struct exec_result *result)
{
    const struct job_reply *reply = &result->reply;
    auto_buffer struct buffer other_notes = buffer_take(&call->notes);
    note_logs(call, reply);
    note_findings(call, &result->findings);
    note_limits(call, result);
    network_report_failures(call, &result->network_failures, &call->notes);
    job_notes_add_variables(call, &reply->variables, reply->status == EXEC_TIMEOUT);
    note_process(call, result);
    add_driver_notes(call, &reply->notes);
    buffer_append(&call->notes, other_notes.data, other_notes.length);
    add_pictures(call, result);
}
