#include "e2b/file_action.h"

#include "archive/unpack.h"
#include "e2b/record.h"

#define MAX_LINE (64 * KIB)

static void consume(struct file_action *action)
{
    if (!action->stream || (action->call && e2b_is_full(action->call)))
        return;
    stream_consumed(action->stream, action->unconsumed);
    action->unconsumed = 0;
}

void file_action_resume(struct e2b_call *call)
{
    consume(call->state);
}

void file_action_abort(struct file_action *action, const struct error *err)
{
    if (action->err.code)
        return;
    action->err = *err;
    stream_close(action->stream);
}

static void take_line(struct file_action *action, const json_t *line)
{
    struct error err;
    if (!line) {
        file_action_abort(action,
                          &(struct error){ ERR_INTERNAL, "The sandbox sent a malformed answer." });
    } else if (report_check(line, &err) < 0) {
        action->is_disk_full = json_get_flag(line, "is_full");
        file_action_abort(action, &err);
    } else if (json_get_flag(line, "done")) {
        action->is_done = true;
    } else {
        action->events->line(action, line);
    }
}

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct file_action *action = ctx;
    struct buffer *received = &action->received;
    buffer_append(received, bytes, length);
    for (const char *end; !action->has_content && !action->err.code &&
                          (end = memchr(buffer_text(received), '\n', received->length));) {
        size_t line_length = (size_t)(end - received->data);
        json_auto_t *line =
            line_length > MAX_LINE ? NULL : json_parse_object(received->data, line_length);
        buffer_drop(received, line_length + 1);
        take_line(action, line);
    }
    if (action->has_content)
        action->events->content(action, received);
    else if (received->length > MAX_LINE)
        take_line(action, NULL);
    action->unconsumed += length;
    consume(action);
}

static void on_drained(void *ctx)
{
    struct file_action *action = ctx;
    if (action->events->drained)
        action->events->drained(action);
}

static void on_ended(void *ctx, const struct error *err)
{
    static const struct error cut_off = {
        ERR_UNAVAILABLE,
        "The action ended early: the file shrank, or the process was killed in the sandbox."
    };
    struct file_action *action = ctx;
    action->stream = NULL;
    buffer_clear(&action->received);
    action->events->ended(action, action->err.code ? &action->err : action->is_done ? NULL : err ?: &cut_off);
}

void file_action_start(struct file_action *action, struct e2b_call *call, json_t *args,
                       const struct file_action_events *events)
{
    static const struct stream_events stream_events = { on_data, on_drained, on_ended };
    auto_free char *named = parse_user(httpd_header(call->request, "Authorization") ?: "");
    const char *user = e2b_query(call, "username") ?: named ?: record_default(call->metadata, "user");
    if (user && !streq(user, GUEST_USER))
        json_set_string(args, "user", user);
    *action = (struct file_action){ events, call, .op = call->op };
    action->stream = stream_open_files(call->op, args, &stream_events, action);
}

json_t *file_action_args(const struct e2b_call *call, const char *action, const char *path)
{
    auto_free char *resolved = record_resolve(call->metadata, path);
    return json_pack("{s:s, s:o}", "action", action, "path", json_from_text(resolved));
}
