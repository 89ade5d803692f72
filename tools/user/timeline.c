#include "tools/user/timeline.h"

#include "api/core/user.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/utf8.h"
#include "redact/redaction.h"

#define MAX_CODE (64 * KIB)
#define MAX_FILE_TEXT (4 * KIB)
#define MAX_DETAIL KIB
#define MAX_OUTPUT (64 * KIB)
#define MAX_IMAGE (4 * MIB)
/* A secret that spans a cut must be seen whole to be masked. */
#define BEYOND_CUT (16 * KIB)

static void set_masked(const struct client *client, json_t *record, const char *key,
                       const char *bytes, size_t length, size_t limit)
{
    if (length == 0)
        return;
    size_t searched = MIN(length, limit + BEYOND_CUT), shown = utf8_fit_start(bytes, length, limit);
    auto_redaction struct redaction redaction = redaction_start(
        api_redactor(client), bytes, searched, searched < length ? SEARCH_CUT : SEARCH_TEXT);
    auto_buffer struct buffer text = { 0 };
    redaction_show(&redaction, 0, shown, &text, NULL);
    if (shown < length)
        buffer_printf(&text, "\n[%zu more bytes are not kept]", length - shown);
    json_object_set_new(record, key, json_from_bytes(text.data, text.length));
}

static void set_argument(const struct call *call, json_t *record, const char *name, size_t limit)
{
    const json_t *value = json_object_get(call->args, name);
    set_masked(call->peer->client, record, name, json_string_value(value),
               json_string_length(value), limit);
}

static json_t *describe(const struct call *call, const struct timeline_call *state)
{
    json_t *record = json_pack("{s:I, s:O}", "time_ms", (json_int_t)state->began_ms, "tool",
                               json_object_get(call->tool->schema, "name"));
    if (state->detail)
        set_masked(call->peer->client, record, "detail", state->detail, strlen(state->detail),
                   MAX_DETAIL);
    return record;
}

static void add_input(const struct call *call, json_t *record)
{
    set_argument(call, record, "code", MAX_CODE);
    set_argument(call, record, "stdin", MAX_FILE_TEXT);
    set_argument(call, record, "old_text", MAX_FILE_TEXT);
    set_argument(call, record, "new_text", MAX_FILE_TEXT);
    if (!call_string_is(call, "encoding", "base64"))
        set_argument(call, record, "content", MAX_FILE_TEXT);
}

void timeline_begin_call(struct call *call, struct operation *op, struct timeline_call *state)
{
    if (!user_has_timeline(op))
        return;
    json_auto_t *record = describe(call, state);
    add_input(call, record);
    state->begin_cursor = user_add_to_timeline(op, TIMELINE_CALLS, record);
}

static const char *status_of(const struct call *call)
{
    const json_t *error = json_object_get(call->structured, "error");
    if (!call->sink)
        return "cancelled";
    if (json_is_false(json_object_get(call->structured, "passed")))
        return "failed";
    return json_get_string(error, "code", json_get_string(call->structured, "status", "ok"));
}

static json_t *add_images(const struct call *call, struct operation *op)
{
    json_t *cursors = NULL, *image;
    size_t i;
    json_array_foreach (call->images, i, image) {
        uint64_t cursor = json_string_length(json_object_get(image, "data")) <= MAX_IMAGE
                              ? user_add_to_timeline(op, TIMELINE_IMAGES, image)
                              : 0;
        json_array_append_new(cursors = cursors ?: json_array(), json_integer((json_int_t)cursor));
    }
    return cursors;
}

static json_t *output_of(const struct call *call, const struct buffer *first_line,
                         const struct buffer *body)
{
    auto_buffer struct buffer text = { 0 };
    const char *notes = buffer_text(&call->notes);
    if (starts_with(notes, NOTICE_NAMING_SANDBOX)) /* the reader knows which it is */
        notes = strchrnul(notes, '\n');
    buffer_printf(&text, "%s\n%s", buffer_text(first_line), notes + (*notes == '\n'));
    size_t shown = utf8_fit_start(buffer_text(body), body->length, MAX_OUTPUT);
    buffer_append(&text, buffer_text(body), shown);
    if (shown < body->length)
        buffer_printf(&text, "\n[%zu more bytes are not kept]", body->length - shown);
    return json_from_bytes(text.data, text.length);
}

void timeline_end_call(struct call *call, struct operation *op, const struct timeline_call *state,
                       const struct buffer *first_line, const struct buffer *body)
{
    if (!user_has_timeline(op) || call->tool->is_method)
        return;
    json_auto_t *record = describe(call, state);
    if (state->begin_cursor)
        json_set_count(record, "begin", state->begin_cursor);
    else
        add_input(call, record);
    json_set_string(record, "status", status_of(call));
    json_set_count(record, "duration_ms", ms_since(state->began_ms));
    json_object_set_new(record, "output", output_of(call, first_line, body));
    json_object_set_new(record, "images", add_images(call, op));
    user_add_to_timeline(op, TIMELINE_CALLS, record);
}

void timeline_add_job(const struct client *client, struct operation *op, struct timeline_job *job,
                      const char *status)
{
    if (!user_has_timeline(op))
        return;
    job->began_ms = job->began_ms ?: clock_ms(CLOCK_REALTIME);
    json_auto_t *record =
        json_pack("{s:I, s:s}", "time_ms", (json_int_t)job->began_ms, "tool", job->name);
    if (!status) {
        set_masked(client, record, "code", job->code, strlen(job->code), MAX_CODE);
        job->begin_cursor = user_add_to_timeline(op, TIMELINE_CALLS, record);
        return;
    }
    json_set_count(record, "begin", job->begin_cursor);
    json_set_string(record, "status", status);
    json_set_count(record, "duration_ms", ms_since(job->began_ms));
    set_masked(client, record, "output", job->output.data, job->output.length, MAX_OUTPUT);
    if (job->has_more_output)
        json_object_set_new(record, "detail", json_string("only the start of its output is kept"));
    user_add_to_timeline(op, TIMELINE_CALLS, record);
}

void timeline_add_output(struct timeline_job *job, const char *bytes, size_t length)
{
    size_t kept = MIN(length, MAX_OUTPUT + BEYOND_CUT - job->output.length);
    buffer_append(&job->output, bytes, kept);
    job->has_more_output |= kept < length;
}
