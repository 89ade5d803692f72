#include "wire/guest_replies.h"

#include <signal.h>
#include <stdio.h>

#include "base/text.h"

#define MAX_LOG_PATH 128

const char *const exec_status_names[EXEC_STATUSES] = {
    [EXEC_OK] = "ok",
    [EXEC_ERROR] = "error",
    [EXEC_TIMEOUT] = "timeout",
    [EXEC_KILLED] = "killed",
    [EXEC_OUT_OF_MEMORY] = "out_of_memory",
    [EXEC_CRASHED] = "crashed",
    [EXEC_RUNNING] = "running",
    [EXEC_REJECTED] = "rejected",
};

const char *const variables_state_names[VARIABLES_STATES] = {
    [VARIABLES_KEPT] = "kept",
    [VARIABLES_ROLLED_BACK] = "rolled_back",
    [VARIABLES_LOST] = "lost",
};

static const char *get_job_id(const json_t *object, const char *key)
{
    const char *id = json_get_string(object, key, "");
    return id_is_valid(id, JOB_ID_PREFIX) ? id : NULL;
}

static const char *get_log_path(const json_t *object, const char *key)
{
    const char *path = json_get_string(object, key, "");
    return *path && strlen(path) < MAX_LOG_PATH ? path : NULL;
}

struct reply_list reply_list_of(const json_t *object, const char *key, const char *total_key)
{
    const json_t *items = json_object_get(object, key);
    return (struct reply_list){
        .items = json_is_array(items) ? items : NULL,
        .length = json_array_size(items),
        .total = total_key ? json_get_count(object, total_key, 0) : json_array_size(items),
    };
}

const char *reply_string(const struct reply_list *list, size_t index)
{
    return json_string_value(json_array_get(list->items, index)) ?: "";
}

/* Jobs */

/* Returns false if the reply has no valid state, which then counts as kept. */
static bool decode_variables(const json_t *reply, struct variables_report *out)
{
    size_t state = json_get_choice(reply, "state", variables_state_names, VARIABLES_STATES);
    *out = (struct variables_report){
        .state = state < VARIABLES_STATES ? (enum variables_state)state : VARIABLES_KEPT,
        .lost_before = json_get_flag(reply, "lost_before"),
        .own_process = json_get_flag(reply, "own_process"),
        .with_sandbox = json_get_flag(reply, "with_sandbox"),
        .rollback = json_get_string(reply, "rollback", NULL),
        .resumed = json_get_string(reply, "resumed", NULL),
        .not_resumed = json_get_string(reply, "not_resumed", NULL),
        .has_rolled_back_to = json_object_get(reply, "rolled_back_to"),
        .rolled_back_to = json_get_count(reply, "rolled_back_to", 0),
        .beside = get_job_id(reply, "beside"),
    };
    return state < VARIABLES_STATES;
}

static struct output_log decode_log(const json_t *object)
{
    return (struct output_log){ .is_named = json_object_get(object, "log"),
                                .path = get_log_path(object, "log"),
                                .is_incomplete = json_get_flag(object, "log_incomplete"),
                                .error = json_get_string(object, "log_error", "no log"),
                                .start = get_log_path(object, "log_start") };
}

/* Keeps the notes up to the first that is not a string or does not fit. */
static struct reply_list decode_notes(const json_t *reply)
{
    struct reply_list notes = reply_list_of(reply, "notes", NULL);
    size_t count = 0;
    for (size_t bytes = 0; count < notes.length; count++) {
        const json_t *note = json_array_get(notes.items, count);
        bytes += json_string_length(note) + 1;
        if (!json_is_string(note) || bytes > MAX_NOTES)
            break;
    }
    notes.length = count;
    return notes;
}

/* One bad path empties the list. */
static struct reply_list decode_picture_paths(const json_t *reply)
{
    struct reply_list paths = reply_list_of(reply, "pictures", "picture_count");
    if (paths.length > MAX_PICTURES)
        return (struct reply_list){ 0 };
    for (size_t i = 0; i < paths.length; i++) {
        const json_t *path = json_array_get(paths.items, i);
        if (!json_is_c_string(path) || json_string_length(path) > MAX_PICTURE_PATH)
            return (struct reply_list){ 0 };
    }
    return paths;
}

static void decode_findings(const json_t *reply, struct job_reply *out)
{
    const json_t *findings = json_object_get(reply, "findings");
    out->finding_count = MIN(json_array_size(findings), REPLY_MAX_FINDINGS);
    for (size_t i = 0; i < out->finding_count; i++) {
        const json_t *finding = json_array_get(findings, i);
        out->findings[i] = (struct reply_finding){ json_get_string(finding, "rule", ""),
                                                   json_get_count(finding, "line", 0) };
    }
}

static bool has_only_complete_chunks(const struct buffer *chunks)
{
    size_t offset = 0;
    for (struct chunk chunk; chunk_next(chunks, &offset, &chunk);)
        ;
    return offset == chunks->length;
}

bool reply_decode_job(const json_t *reply, const struct buffer *chunks, struct job_reply *out)
{
    static const char *const causes[] = { "idle", "lifetime", "user" };
    size_t status = json_get_choice(reply, "status", exec_status_names, EXEC_STATUSES);
    size_t cause = json_get_choice(reply, "stop_cause", causes, ARRAY_LEN(causes));
    uint64_t signal = json_get_count(reply, "signal", 0);
    if (status == EXEC_STATUSES || !has_only_complete_chunks(chunks))
        return false;

    *out = (struct job_reply){
        .status = (enum exec_status)status,
        .has_exit_code = json_object_get(reply, "exit_code"),
        .exit_code = json_get_count(reply, "exit_code", 0),
        .signal = signal < NSIG ? (int)signal : 0,
        .duration_ms = json_get_count(reply, "duration_ms", 0),
        .interpreter = json_get_string(reply, "interpreter", NULL),
        .truncated = json_get_flag(reply, "truncated"),
        .not_utf8 = json_get_flag(reply, "not_utf8"),
        .redrawn = json_get_flag(reply, "redrawn"),
        .log = decode_log(reply),
        .has_earlier_log = json_object_get(reply, "earlier"),
        .earlier_log = decode_log(json_object_get(reply, "earlier")),
        .from_record = json_get_flag(reply, "from_record"),
        .by_restore = json_get_flag(reply, "by_restore"),
        .left_running = json_get_flag(reply, "left_running"),
        .until_seen = json_get_flag(reply, "until_seen"),
        .queued_behind = get_job_id(reply, "behind"),
        .stop_cause = cause < ARRAY_LEN(causes) ? causes[cause] : NULL,
        .notes = decode_notes(reply),
        .pictures = decode_picture_paths(reply),
    };
    const json_t *exception = json_object_get(reply, "exception");
    if (exception) {
        out->exception_name = json_get_string(exception, "name", "");
        out->exception_message = json_get_string(exception, "message", "");
    }
    for (size_t kind = 0; kind < LIMIT_KINDS; kind++)
        out->limits_hit[kind] = json_get_flag(json_object_get(reply, "limits"), limit_names[kind]);
    decode_findings(reply, out);
    return decode_variables(reply, &out->variables);
}

void reply_decode_stop(const json_t *reply, struct stop_reply *out)
{
    out->killed = json_get_flag(reply, "killed");
    decode_variables(reply, &out->variables); /* a job that had ended has no state */
}

/* Processes */

static void decode_processes(struct reply_list list, struct process_list *out)
{
    out->length = MIN(list.length, REPLY_MAX_PROCESSES);
    out->total = list.total;
    for (size_t i = 0; i < out->length; i++) {
        const json_t *process = json_array_get(list.items, i);
        out->items[i] = (struct guest_process){ .pid = json_get_count(process, "pid", 0),
                                                .command = json_get_string(process, "command", ""),
                                                .job = get_job_id(process, "job") };
    }
}

void reply_decode_daemons(const json_t *reply, struct process_list *out)
{
    decode_processes(reply_list_of(reply, "daemons", "count"), out);
}

bool reply_daemons_are_final(const json_t *reply)
{
    return json_get_flag(reply, "final");
}

/* Files */

bool reply_decode_read(const json_t *reply, const struct buffer *body, struct read_reply *out)
{
    size_t widths = MIN(json_get_count(reply, "widths", 0), body->length);
    size_t length = body->length - widths;
    size_t before = MIN(json_get_count(reply, "before", 0), length);
    size_t after = MIN(json_get_count(reply, "after", 0), length - before);
    *out = (struct read_reply){ .kind = READ_PAGE,
                                .path = json_get_string(reply, "path", NULL),
                                .size = json_get_count(reply, "size", 0),
                                .page_start = before,
                                .page_end = length - after,
                                .context_end = length,
                                .offset = json_get_count(reply, "offset", 0),
                                .line = json_get_count(reply, "line", 1),
                                .is_binary = json_get_flag(reply, "binary"),
                                .content = (enum content_kind)MIN(
                                    json_get_count(reply, "content", 0), CONTENT_BINARY),
                                .invalid_line = json_get_count(reply, "invalid_line", 0),
                                .cell_count = json_get_count(reply, "cells", 0),
                                .is_last = json_get_flag(reply, "is_last"),
                                .entry_count = json_get_count(reply, "entry_count", 0) };
    if (json_object_get(reply, "entry_count"))
        out->kind = READ_DIRECTORY;
    else if (json_get_flag(reply, "picture"))
        out->kind = READ_PICTURE;
    else if (reply_is_encoded(reply))
        out->kind = READ_ENCODED;
    if (json_object_get(reply, "widths") && widths == length - before - after) {
        out->encoding = json_get_string(reply, "encoding", "");
        out->widths = (const uint8_t *)buffer_text(body) + length;
    }
    return out->path;
}

bool reply_is_encoded(const json_t *reply)
{
    return json_get_flag(reply, "encoded");
}

json_t *reply_decode_entries(const struct buffer *body, struct reply_list *out)
{
    json_t *parsed = json_parse_object(buffer_text(body), body->length);
    *out = reply_list_of(parsed, "entries", NULL);
    return parsed;
}

struct file_entry reply_directory_entry(const struct reply_list *list, size_t index)
{
    const json_t *entry = json_array_get(list->items, index);
    return (struct file_entry){ .name = json_get_string(entry, "name", ""),
                                .type = json_get_string(entry, "type", "other"),
                                .size = json_get_count(entry, "size", 0) };
}

json_t *reply_decode_recent(const struct buffer *body, size_t most, struct reply_list *out)
{
    json_t *parsed = json_parse_object(buffer_text(body), body->length);
    *out = reply_list_of(parsed, "files", NULL);
    out->length = MIN(out->length, most);
    return parsed;
}

struct file_entry reply_recent_file(const struct reply_list *list, size_t index)
{
    const json_t *file = json_array_get(list->items, index);
    return (struct file_entry){ .name = json_get_string(file, "path", NULL),
                                .type = "file",
                                .size = json_get_count(file, "size", 0) };
}

bool reply_decode_write(const json_t *reply, struct write_reply *out)
{
    *out = (struct write_reply){ .path = json_get_string(reply, "path", NULL),
                                 .size = json_get_count(reply, "size", UINT64_MAX),
                                 .note = json_get_string(reply, "note", "") };
    return out->path && out->size != UINT64_MAX;
}

bool reply_decode_edit(const json_t *reply, struct edit_reply *out)
{
    *out = (struct edit_reply){ .path = json_get_string(reply, "path", NULL),
                                .replacements = json_get_count(reply, "replacements", 0),
                                .first_line = json_get_count(reply, "line", 0),
                                .first_cell = json_get_count(reply, "cell", 0) };
    return out->path && out->replacements > 0;
}

/* Ports */

void reply_decode_port(const json_t *reply, struct port_reply *out)
{
    const json_t *others = json_object_get(reply, "others");
    out->is_listening = json_get_flag(reply, "listening");
    out->other_count = MIN(json_array_size(others), REPLY_MAX_PORTS);
    for (size_t i = 0; i < out->other_count; i++)
        out->others[i] = (uint16_t)json_integer_value(json_array_get(others, i));
}

/* Snapshots */

static enum checkpoint_outcome decode_checkpoint_outcome(const json_t *reply)
{
    const char *without = json_get_string(reply, "without", NULL);
    if (!without)
        return json_get_flag(reply, "blank") ? CHECKPOINT_BLANK : CHECKPOINT_MADE;
    if (streq(without, "off"))
        return CHECKPOINT_DISABLED;
    if (streq(without, "image"))
        return CHECKPOINT_ONLY_COPY;
    return streq(without, "busy") ? CHECKPOINT_BUSY : CHECKPOINT_FAILED;
}

void reply_decode_checkpoint(const json_t *reply, struct checkpoint_reply *out)
{
    out->outcome = decode_checkpoint_outcome(reply);
    snprintf(out->reason, sizeof out->reason, "%s", json_get_string(reply, "reason", ""));
    snprintf(out->temporary, sizeof out->temporary, "%s", json_get_string(reply, "temporary", ""));
}

void reply_decode_rollback(const json_t *reply, struct rollback_reply *out)
{
    /* Any other name is ROLLBACK_LOST. */
    static const char *const names[ROLLBACK_LOST] = {
        [ROLLBACK_DONE] = "rolled_back",
        [ROLLBACK_SKIPPED] = "kept",
        [ROLLBACK_EARLIER] = "earlier",
    };
    static const enum variables_state states[] = {
        [ROLLBACK_DONE] = VARIABLES_ROLLED_BACK,
        [ROLLBACK_SKIPPED] = VARIABLES_KEPT,
        [ROLLBACK_EARLIER] = VARIABLES_ROLLED_BACK,
        [ROLLBACK_LOST] = VARIABLES_LOST,
    };
    out->outcome = (enum rollback_outcome)json_get_choice(reply, "state", names, ARRAY_LEN(names));
    out->state = states[out->outcome];
    out->has_variables = json_get_flag(reply, "variables");
    out->reason =
        out->has_variables ? NULL : json_get_string(reply, "reason", "the sandbox did not answer");
    out->losses = json_get_string(reply, "losses", "");
    out->closed_files = json_get_string(reply, "closed", "");
    out->ended_interpreters = json_get_string(reply, "ended", "");
    decode_processes(reply_list_of(reply, "stopped", "stopped_count"), &out->stopped);
}

/* Transfers */

struct path_entry reply_path(const struct reply_list *list, size_t index)
{
    const json_t *item = json_array_get(list->items, index);
    return (struct path_entry){ json_string_value(item) ?: json_get_string(item, "path", ""),
                                json_get_string(item, "reason", NULL) };
}

void reply_decode_copy(const json_t *report, struct copy_report *out)
{
    *out =
        (struct copy_report){ .files = json_get_count(report, "files", 0),
                              .bytes = json_get_count(report, "bytes", 0),
                              .unchanged = json_get_count(report, "unchanged", 0),
                              .skipped = reply_list_of(report, "skipped", "skipped_count"),
                              .replaced = reply_list_of(report, "replaced", "replaced_count"),
                              .edited = reply_list_of(report, "edited", "edited_count"),
                              .conflicts = reply_list_of(report, "conflicts", "conflicts_count") };
}

void reply_decode_clone(const json_t *report, struct clone_report *out)
{
    *out = (struct clone_report){
        .commit = json_get_string(report, "commit", ""),
        .branch = json_get_string(report, "branch", NULL),
        .uncommitted = json_get_count(report, "uncommitted", 0),
        .skipped_submodules = reply_list_of(report, "skipped_submodules", NULL),
        .lfs_pointers = reply_list_of(report, "lfs_pointers", "lfs_pointers_count"),
    };
}

void reply_decode_picture(const json_t *report, size_t index, size_t available,
                          struct picture_report *out)
{
    const json_t *picture = json_array_get(json_object_get(report, "pictures"), index);
    uint64_t length = json_get_count(picture, "characters", 0);
    uint64_t format = json_get_count(picture, "format", PICTURE_NONE);
    if (format == PICTURE_NONE || format >= PICTURE_FORMATS || length > available) {
        *out = (struct picture_report){
            .reason = json_get_string(picture, "reason", "it could not be fetched and decoded")
        };
        return;
    }
    *out = (struct picture_report){ .format = (enum picture_format)format,
                                    .width = json_get_count(picture, "width", 0),
                                    .height = json_get_count(picture, "height", 0),
                                    .shown_width = json_get_count(picture, "shown_width", 0),
                                    .shown_height = json_get_count(picture, "shown_height", 0),
                                    .base64_length = length };
}
