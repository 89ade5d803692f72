#include "tools/format/result.h"

#include "base/clock.h"
#include "tools/format/masks.h"
#include "tools/format/notices.h"
#include "tools/user/question.h"

struct bytes call_bytes(const struct call *call, const char *name)
{
    const json_t *value = json_object_get(call->args, name);
    return (struct bytes){ json_string_value(value), json_string_length(value) };
}

struct buffer call_copy(const struct call *call, const char *name)
{
    struct bytes bytes = call_bytes(call, name);
    struct buffer copy = { 0 };
    buffer_append(&copy, bytes.data, bytes.length);
    return copy;
}

static void on_attached(void *ctx, const struct attach_notices *notices)
{
    struct call *call = ctx;
    buffer_truncate(&call->notes, 0); /* those of an earlier attachment */
    notice_add_attachment(call, notices, result_of(call)->names_sandbox);
}

static void on_progress(void *call, const char *line, size_t length)
{
    auto_buffer struct buffer text = { 0 };
    buffer_append(&text, line, length);
    redact_buffer(call_redactor(call), &text, SEARCH_CUT, NULL);
    call_progress(call, buffer_text(&text), text.length);
}

static bool has_reader(void *call)
{
    return call_has_reader(call);
}

static bool can_ask(void *call)
{
    return elicitation_is_possible(call);
}

static void on_chosen(struct call *call, int choice)
{
    question_answer(call_operation(call), question_answer_of(choice));
}

static void on_question(void *call, const struct question *question)
{
    question_put(call, question, on_chosen);
}

static void on_withdrawn(void *call)
{
    elicitation_withdraw(call);
}

static void on_cancel(struct call *call)
{
    operation_cancel(call_operation(call));
}

void result_begin(struct call *call, enum operation_kind kind,
                  const struct call_description *description, bool names_sandbox)
{
    static const struct operation_events events = { on_attached, on_progress, has_reader,
                                                    can_ask,     on_question, on_withdrawn };
    struct operation_spec spec = { .kind = kind,
                                   .sandbox = call_string(call, "sandbox_id"),
                                   .call = description,
                                   .events = &events,
                                   .ctx = call };
    struct result *result = xmalloc(sizeof *result);
    *result = (struct result){ .op = operation_new(call->peer->client, &spec),
                               .names_sandbox = names_sandbox,
                               .masks = json_object() };
    result->timeline.began_ms = clock_ms(CLOCK_REALTIME);
    result->timeline.detail = description->detail ? xstrdup(description->detail) : NULL;
    call->state = result;
    call->cancel = on_cancel;
}

static void on_concluded(void *ctx, const struct notices *notices)
{
    struct call *call = ctx;
    auto_free struct result *result = result_of(call);
    notice_add_all(call, notices);
    if (notices->has_guarded_mounts && result->body_is_output)
        notice_explain_git_errors(call, &result->body);
    operation_finish(result->op, result->error, masks_apply(call));
    timeline_end_call(call, result->op, &result->timeline, &result->first_line, &result->body);
    operation_free(result->op);
    call_answer(call, &result->first_line, &result->body, result->error);

    json_decref(result->masks);
    json_decref(result->masked_fields);
    buffer_clear(&result->first_line);
    buffer_clear(&result->body);
    free(result->timeline.detail);
    free(result->error);
}

void result_succeed(struct call *call, struct buffer *body, const char *first_line, ...)
{
    struct result *result = result_of(call);
    va_list args;
    va_start(args, first_line);
    buffer_vprintf(&result->first_line, first_line, args);
    va_end(args);
    if (body)
        result->body = buffer_take(body);
    operation_conclude(result->op, false, on_concluded, call);
}

void result_fail(struct call *call, const struct error *err)
{
    struct result *result = result_of(call);
    result->error = xmalloc(sizeof *err);
    *result->error = *err;
    call_describe_error(call, err, &result->first_line);
    operation_conclude(result->op, true, on_concluded, call);
}
