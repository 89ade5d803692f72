/* changes: shows what the sandbox has changed in its project, applies that to the host, or pulls
 * the user's edits in. */
#include "api/changes.h"

#include <sys/mman.h>

#include "base/text.h"
#include "base/utf8.h"
#include "os/fd.h"
#include "tools/format/changes_report.h"
#include "tools/format/masks.h"
#include "tools/table.h"

#define FIRST_LINE_SIZE 200
#define CUT_NOTE "\n[The patch is cut here. Pass paths to see the rest.]\n"
/* A secret that spans the cut must be seen whole to be masked. */
#define BEYOND_CUT (16 * KIB)
#define MAX_SUMMARY 2000

struct changes_call {
    struct call *call;
    enum changes_action action;
    int patch;

    /* For an apply that the user is asked about */
    struct error refusal;
    char *digest, *command;
};

static void add_fields(struct call *call, const struct changes_result *result)
{
    const struct changes_report *report = &result->report;
    json_t *counts = json_object();
    for (size_t i = 0; i < CHANGE_STATUSES; i++)
        json_set_count(counts, change_status_names[i], report->counts[i]);
    json_object_update_new(call->structured,
                           json_pack("{s:o, s:o, s:o, s:o, s:s*, s:s*, s:s*}", "changes",
                                     changes_to_json(report), "counts", counts, "conflicts",
                                     paths_to_json(&report->conflicts), "left_out",
                                     paths_to_json(&report->left_out), "digest", report->digest,
                                     "branch", report->branch, "commit", report->commit));
    json_set_count(call->structured, "conflicts_count", report->conflicts.total);
    if (result->command)
        json_set_string(call->structured, "command", result->command);
}

/* Appends as much of the patch as fits in `budget`, in whole lines if it can. */
static void append_patch(struct changes_call *state, struct buffer *body, size_t budget)
{
    struct call *call = state->call;
    auto_buffer struct buffer raw = { 0 }, text = { 0 };
    if (lseek(state->patch, 0, SEEK_SET) < 0 || read_all(state->patch, SIZE_MAX, &raw) < 0)
        return;
    bool is_cut = raw.length > budget;
    redact_buffer(call_redactor(call), &raw, is_cut ? SEARCH_CUT : SEARCH_TEXT,
                  result_of(call)->masks);
    append_printable(&text, buffer_text(&raw), raw.length);
    is_cut |= text.length > budget;
    if (is_cut) {
        size_t room = budget - MIN(budget, strlen(CUT_NOTE));
        size_t length = utf8_fit_start(text.data, text.length, room);
        const char *newline = memrchr(text.data, '\n', length);
        size_t to_line = newline ? (size_t)(newline - text.data) : 0;
        buffer_truncate(&text, to_line > length / 2 ? to_line : length);
        buffer_puts(&text, CUT_NOTE);
    }
    json_set_flag(call->structured, "truncated", is_cut);
    buffer_puts(body, text.length > 0 && body->length > 0 ? "\n" : "");
    buffer_append(body, text.data, text.length);
}

static size_t budget_for(const struct call *call, const struct changes_result *result)
{
    return call_budget(call, FIRST_LINE_SIZE + strlen(result->host_path) + masks_note_size(call));
}

static void fail_with_conflicts(struct changes_call *state, const struct changes_result *result,
                                const struct error *err)
{
    struct call *call = state->call;
    auto_buffer struct buffer list = { 0 };
    changes_list_conflicts(&list, &result->report);
    if (call_has(call, "branch"))
        call_note(call, "%sApply without a branch instead.", list.data);
    else if (state->action == CHANGES_APPLY)
        call_note(call,
                  "%sWhere both sides changed a file, pull shows the user's side. Where the user's "
                  "work would be lost, put it back (as with git stash pop), or ask them to make "
                  "that change. paths applies the other files.",
                  list.data);
    else
        call_note(call,
                  "%sThe user's side is below. Save your version, make those lines the same as "
                  "theirs or take your change back, pull, and then redo it.",
                  list.data);
    append_patch(state, &result_of(call)->body, budget_for(call, result));
    result_fail(call, err);
}

static void describe_outcome(const struct changes_call *state, const struct changes_result *result,
                             struct buffer *line)
{
    const struct changes_report *report = &result->report;
    auto_buffer struct buffer summary = { 0 };
    changes_summarize(&summary, report);
    if (report->branch)
        changes_describe_branch(line, report, result->host_path);
    else if (report->changes.total == 0 && report->unselected > 0)
        buffer_printf(line, "Nothing has changed at those paths of %s.", result->host_path);
    else if (report->changes.total == 0 && state->action == CHANGES_PULL)
        buffer_printf(line, "There are no new edits in %s.", result->host_path);
    else if (report->changes.total == 0)
        buffer_printf(line, "There are no unapplied changes to %s.", result->host_path);
    else if (state->action == CHANGES_PULL)
        buffer_printf(line, "Pulled %s from %s.", summary.data, result->host_path);
    else if (state->action == CHANGES_APPLY)
        buffer_printf(line, "Applied %s to %s.", summary.data, result->host_path);
    else
        buffer_printf(line, "Not yet applied to %s: %s. Digest: %s", result->host_path,
                      summary.data, report->digest ?: "");
}

static void succeed(struct changes_call *state, const struct changes_result *result)
{
    struct call *call = state->call;
    const struct changes_report *report = &result->report;
    auto_buffer struct buffer line = { 0 }, omissions = { 0 }, body = { 0 };
    describe_outcome(state, result, &line);
    changes_list_omissions(&omissions, report);
    if (omissions.length > 0)
        call_note(call, "%.*s", (int)omissions.length - 1, omissions.data);
    if (result->command)
        call_note(call, "Only the user can apply them, with: %s", result->command);

    size_t budget = budget_for(call, result);
    changes_list(&body, report, state->action == CHANGES_DIFF ? budget / 2 : budget / 4);
    if (state->action == CHANGES_DIFF)
        append_patch(state, &body, budget - MIN(budget, body.length + 1));
    result_succeed(call, &body, "%s", line.data);
}

static void on_done(void *ctx, const struct changes_result *result, const struct error *err)
{
    auto_free struct changes_call *state = ctx;
    struct call *call = state->call;
    add_fields(call, result);
    json_set_flag(call->structured, "applied", !err && state->action != CHANGES_DIFF);
    if (err && result->command && !strstr(err->message, result->command))
        call_note(call, "%s", result->command);
    if (!err)
        succeed(state, result);
    else if (result->report.conflicts.total > 0)
        fail_with_conflicts(state, result, err);
    else
        result_fail(call, err);
    closep(&state->patch);
    free(state->digest);
    free(state->command);
}

static struct changes_request request_for(const struct changes_call *state)
{
    const struct call *call = state->call;
    return (struct changes_request){ .action = state->action,
                                     .paths = json_object_get(call->args, "paths"),
                                     .branch = call_string(call, "branch"),
                                     .digest = call_string(call, "digest"),
                                     .output = state->patch,
                                     .format = PATCH_FOR_REVIEW,
                                     .output_limit = call_budget(call, 0) + BEYOND_CUT };
}

/* Asking. A refused apply leads to a diff, the user is shown that, and its digest is applied. */

static void on_answered(void *ctx, enum answer answer)
{
    struct changes_call *state = ctx;
    struct changes_request request = request_for(state);
    if (answer == ANSWER_YES) {
        request.digest = state->digest;
        request.is_approved = true;
        call_note(state->call, "The user agreed to the apply.");
        api_changes(call_operation(state->call), &request, on_done, state);
        return;
    }
    struct error err;
    error_set(&err, ERR_DENIED, "Nothing was applied: the user %s. They can apply it later with:",
              answer == ANSWER_NO ? "declined" : "did not answer");
    on_done(state, &(struct changes_result){ .command = state->command }, &err);
}

static char *summarize(const struct call *call, const struct changes_result *result)
{
    struct buffer text = { 0 };
    changes_summarize(&text, &result->report);
    buffer_puts(&text, " in ");
    append_printable_line(&text, result->host_path);
    if (call_has(call, "branch")) {
        buffer_puts(&text, ", with the sandbox's commits, as the new branch ");
        append_printable_line(&text, call_string(call, "branch"));
    }
    buffer_puts(&text, "\n");
    changes_list(&text, &result->report, MAX_SUMMARY);
    return text.data;
}

static void on_summarized(void *ctx, const struct changes_result *result, const struct error *err)
{
    static const struct error moved_on = {
        ERR_CONFLICT, "Nothing was applied, as the changes are no longer those of that digest. Run "
                      "a diff again."
    };
    struct changes_call *state = ctx;
    const char *digest = result->report.digest ?: "";
    if (err || (result->report.changes.total == 0 && !call_has(state->call, "branch"))) {
        state->action = CHANGES_DIFF;
        on_done(state, result, err);
    } else if (!streq(call_string(state->call, "digest") ?: digest, digest)) {
        on_done(state, result, &moved_on);
    } else if (!result->may_ask) {
        on_done(state, &(struct changes_result){ .command = state->command }, &state->refusal);
    } else {
        auto_free char *summary = summarize(state->call, result);
        state->digest = xstrdup(digest);
        question_ask_to_apply(call_operation(state->call), summary, on_answered, state);
    }
}

static void on_first_result(void *ctx, const struct changes_result *result, const struct error *err)
{
    struct changes_call *state = ctx;
    if (!err || !result->may_ask) {
        on_done(state, result, err);
        return;
    }
    state->refusal = *err;
    state->command = xstrdup(result->command);
    api_changes(call_operation(state->call),
                &(struct changes_request){ .action = CHANGES_DIFF,
                                           .paths = json_object_get(state->call->args, "paths") },
                on_summarized, state);
}

void tool_changes(struct call *call)
{
    struct changes_call *state = xmalloc(sizeof *state);
    *state = (struct changes_call){ .call = call, .patch = memfd_create("patch", MFD_CLOEXEC) };
    if (call_string_is(call, "action", "apply"))
        state->action = CHANGES_APPLY;
    else if (call_string_is(call, "action", "pull"))
        state->action = CHANGES_PULL;
    struct changes_request request = request_for(state);
    api_changes(call_operation(call), &request, on_first_result, state);
}
