#include "tools/format/job_notes.h"

#include <inttypes.h>

#include "tools/format/findings.h"
#include "tools/format/limits.h"
#include "tools/format/network.h"
#include "tools/format/pictures.h"

#define MAX_LOG_PATH 128
#define TRUNCATED "Output truncated (--max-output)"

/* Says where the complete output is, after `cause`. Returns its path, or NULL if it was not saved.
 */
static const char *note_log_path(struct call *call, const json_t *reply, const char *cause)
{
    const char *log = json_get_string(reply, "log", "");
    if (*log && strlen(log) < MAX_LOG_PATH) {
        call_note(call, "%s; %s is in %s", cause,
                  json_get_flag(reply, "log_incomplete") ? "its start, up to 64 MiB," : "all of it",
                  log);
        return log;
    }
    const char *start = json_get_string(reply, "log_start", "");
    call_note(call, "%s; it could not be saved (%.40s)%s%.*s", cause,
              json_get_string(reply, "log_error", "no log"),
              *start ? ", and only its start is in " : ".", MAX_LOG_PATH, start);
    return NULL;
}

static void offer_log(struct call *call, const json_t *reply, const char *cause)
{
    const char *log = note_log_path(call, reply, cause);
    if (log)
        json_set_string(call->facts, "output_path", log);
}

static void note_log(struct call *call, const json_t *reply)
{
    if (json_get_flag(reply, "truncated"))
        offer_log(call, reply, TRUNCATED);
    else if (json_get_flag(reply, "not_utf8"))
        offer_log(call, reply, "Output that is not UTF-8 is shown as U+FFFD (iconv converts it)");
    else if (json_get_flag(reply, "redrawn"))
        offer_log(call, reply, "Output that was drawn over (progress) is omitted");
    else if (json_get_flag(reply, "from_record") && json_object_get(reply, "log"))
        offer_log(call, reply, "Its output was saved");

    if (json_object_get(reply, "earlier"))
        note_log_path(call, json_object_get(reply, "earlier"), "Output between calls is abridged");
}

void job_notes_add_cut(struct call *call, const json_t *reply)
{
    if (json_get_flag(reply, "truncated"))
        return;
    json_set_flag(call->facts, "truncated", true);
    offer_log(call, reply, TRUNCATED);
}

static void note_process(struct call *call, const json_t *reply)
{
    if (json_get_flag(reply, "from_record") &&
        json_string_length(json_object_get(call->args, "stdin")))
        call_note(call, "It had ended already, so stdin was not delivered.");
    const char *language = json_get_string(call->args, "language", "");
    if (streq(json_get_string(reply, "status", ""), "crashed") &&
        (streq(language, "c") || streq(language, "cpp")))
        call_note(call, "To find the line, compile it in bash with -g -fsanitize=address.");
    if (json_get_flag(reply, "by_restore"))
        call_note(call, "A restore ended it, as it was using files that were replaced.");
    if (json_get_flag(reply, "left_running"))
        call_note(call, "It left processes running; kill with process_id %s ends them.",
                  task_of(call)->id);
}

static void note_rollback(struct call *call, const json_t *reply)
{
    bool before = json_get_flag(reply, "lost_before");
    const char *account = json_get_string(reply, "rollback", NULL);
    if (!account)
        account = before ? "by one call." : "to the end of the call before this one.";
    call_note(call, "%s rolled back %s",
              before ? "The interpreter had died before this call. Variables were"
                     : "Variables were",
              account);
    if (json_object_get(reply, "rolled_back_to"))
        json_set_count(call->facts, "rolled_back_to", json_get_count(reply, "rolled_back_to", 0));
}

void job_notes_add_state(struct call *call, const json_t *reply)
{
    const char *state = json_get_string(reply, "state", "");
    const char *beside = json_get_string(reply, "beside", "");
    if (id_is_valid(beside, JOB_ID_PREFIX))
        call_note(call, "This ran in a second shell, as %s still has the first.", beside);

    if (json_get_flag(reply, "with_sandbox") || json_get_flag(reply, "own_process"))
        return;
    if (streq(state, "rolled_back"))
        note_rollback(call, reply);
    else if (streq(state, "lost") && json_get_flag(reply, "lost_before"))
        call_note(call, "Variables were lost: the interpreter had died before this call.");
    else if (streq(state, "lost"))
        call_note(call, "Variables were lost: the next call starts a fresh interpreter.");
    else if (streq(json_get_string(reply, "status", ""), "timeout"))
        call_note(call, "Variables were kept.");
}

static void pass_on_drivers_notes(struct call *call, const json_t *notes)
{
    json_auto_t *passed = json_array();
    for (size_t i = 0, length = 0; i < json_array_size(notes); i++) {
        json_t *note = json_array_get(notes, i);
        length += json_string_length(note) + 1;
        if (!json_is_string(note) || length > MAX_NOTES)
            break;
        call_note(call, "%s", json_string_value(note));
        json_array_append(passed, note);
    }
    if (json_array_size(passed) > 0)
        json_object_set(call->facts, "notes", passed);
}

void job_notes_add(struct call *call, const json_t *reply)
{
    auto_buffer struct buffer other_notes = buffer_take(&call->notes);
    note_log(call, reply);
    json_object_set_new(call->facts, "findings", findings_explain(reply, &call->notes));
    limits_note_met(call, reply);
    network_note_incidents(
        call, egress_take_failures(sandbox_egress(task_of(call)->box), task_of(call)->id));
    job_notes_add_state(call, reply);
    note_process(call, reply);
    pass_on_drivers_notes(call, json_object_get(reply, "notes"));
    buffer_append(&call->notes, other_notes.data, other_notes.length);
}

void job_notes_add_pictures(struct call *call, const json_t *reply, json_t *entries)
{
    size_t count = json_array_size(entries);
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *path = json_get_string(entry, "path", "");
        const char *reason = json_get_string(entry, "reason", NULL);
        auto_buffer struct buffer size = { 0 };
        pictures_describe_size(entry, &size);
        if (reason)
            call_note(call, "Picture %s is not shown, as %s.", path, reason);
        else
            call_note(call, "Picture: %s (%s)", path, size.data);
    }
    uint64_t made = json_get_count(reply, "picture_count", 0);
    if (made > count)
        call_note(call, "%" PRIu64 " more are in the same folder; read_file shows one.",
                  made - count);
    json_object_set(call->facts, "pictures", entries);
}
