#include "api/files.h"

#include "api/core/operation_private.h"
#include "api/text_job.h"
#include "sandbox/core/idle.h"

/* The JSON of a directory's entries is longer than their listing by at most this factor. */
#define ENTRY_JSON_FACTOR 6

#define MAX_RECENT_SANDBOXES 8
#define MAX_RECENT_FILES 200
#define RECENT_TIMEOUT_MS 5000

struct file_call {
    struct operation *op;
    union {
        api_read_cb *page;
        api_content_cb *content;
        api_write_cb *write;
        api_edit_cb *edit;
    } done;
    void *ctx;

    void (*data)(void *ctx, const char *bytes, size_t length); /* of api_read_file */
    const char *path;
    size_t max_length;
    struct read_result read; /* while its picture is being fetched */

    /* What the helper needs, should the file's text turn out not to be UTF-8. */
    json_t *job;
    struct buffer text;
    text_job_cb *after_barrier;
    json_t *write_args;
    json_t *report;           /* the helper's */
    struct sandbox *delaying; /* whose later calls wait for this one, or NULL */
};

static struct file_call *file_call_new(struct operation *op, void *ctx)
{
    struct file_call *call = xmalloc(sizeof *call);
    *call = (struct file_call){ .op = op, .ctx = ctx };
    return call;
}

static void file_call_free(struct file_call **place)
{
    struct file_call *call = *place;
    if (!call)
        return;
    json_decref(call->job);
    json_decref(call->write_args);
    json_decref(call->report);
    buffer_clear(&call->text);
    if (call->delaying) {
        sandbox_end_delay(call->delaying);
        sandbox_release(call->delaying);
    }
    free(call);
}
#define auto_call __attribute__((cleanup(file_call_free)))

static json_t *job_for(const char *action, const char *charset)
{
    return json_pack("{s:s, s:s*}", "action", action, "encoding", charset);
}

static void start_job(struct file_call *call, text_job_cb *done)
{
    text_job_start(call->op, call->path, json_incref(call->job),
                   call->text.length ? &call->text : NULL, done, call);
}

static void send_request(struct file_call *call, const char *path, struct request_spec *spec)
{
    json_set_string(spec->args, "path", path);
    spec->timeout_ms = spec->data ? 0 : REQUEST_TIMEOUT_MS; /* a stream goes at its reader's pace */
    spec->ctx = call;
    operation_request(call->op, spec);
}

/* Reading a page */

static void on_picture(void *ctx, const struct picture *pictures, size_t count)
{
    auto_call struct file_call *call = ctx;
    call->read.reply.path = pictures[0].path; /* the reply that had it is gone */
    call->read.picture = &pictures[0];
    call->done.page(call->ctx, &call->read, NULL);
}

static void on_decoded_page(void *ctx, json_t *report, struct buffer *body, const struct error *err)
{
    auto_call struct file_call *call = ctx;
    struct error violation;
    if (!err && (!reply_decode_read(report, body, &call->read.reply) ||
                 call->read.reply.kind != READ_PAGE || !call->read.reply.widths))
        err = operation_violation(call->op, "gave an invalid description of a file", &violation);
    call->read.body = body;
    call->done.page(call->ctx, err ? NULL : &call->read, err);
}

static void on_page(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct file_call *call = ctx;
    struct read_result *result = &call->read;
    struct error violation;
    if (!err && !reply_decode_read(reply, body, &result->reply))
        err = operation_violation(call->op, "gave no path for a read", &violation);
    if (!err && result->reply.kind == READ_PICTURE) {
        api_fetch_pictures(call->op, &result->reply.path, 1, on_picture, call);
        return;
    }
    if (!err && result->reply.kind == READ_ENCODED) {
        start_job(call, on_decoded_page);
        return;
    }
    json_auto_t *entries = NULL;
    if (!err && result->reply.kind == READ_DIRECTORY)
        entries = reply_decode_entries(body, &result->entries);
    result->body = body;
    call->done.page(call->ctx, err ? NULL : result, err);
    file_call_free(&call);
}

static void set_unless_zero(json_t *args, const char *name, uint64_t value)
{
    if (value > 0)
        json_set_count(args, name, value);
}

void api_read_page(struct operation *op, const struct read_request *request, api_read_cb *done,
                   void *ctx)
{
    static const struct error two_starts = {
        ERR_INVALID_ARGUMENT,
        "start_line and byte_offset both say where to start. Send only one of them."
    };
    if (request->start_line > 1 && request->byte_offset > 0) {
        done(ctx, NULL, &two_starts);
        return;
    }
    json_t *args = json_pack("{s:b}", "pictures", request->as_picture);
    json_set_count(args, "room", request->max_length);
    set_unless_zero(args, "start_line", request->start_line);
    set_unless_zero(args, "line_count", request->line_count);
    set_unless_zero(args, "byte_offset", request->byte_offset);
    set_unless_zero(args, "byte_count", request->byte_count);

    struct file_call *call = file_call_new(op, ctx);
    call->done.page = done;
    call->path = request->path;
    call->job = job_for("page", request->charset);
    json_object_update(call->job, args);
    json_set_count(call->job, "margin", PROTOCOL_CONTEXT_BYTES);
    json_set_flag(call->job, "notebook", request->as_cells);
    if (request->charset || request->as_cells)
        json_set_string(args, "encoding", "other");
    else if (request->encoding != ENCODING_DETECT)
        json_set_string(args, "encoding", request->encoding == ENCODING_BINARY ? "base64" : "utf8");
    size_t max_reply = ENTRY_JSON_FACTOR * request->max_length + 3 * PROTOCOL_CONTEXT_BYTES;
    send_request(call, request->path,
                 &(struct request_spec){
                     .op = "read", .args = args, .max_reply = max_reply, .done = on_page });
}

/* Reading a complete file */

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct file_call *call = ctx;
    call->data(call->ctx, bytes, length);
}

static void request_file(struct file_call *call, const char *path, size_t max_length,
                         reply_cb *done)
{
    struct request_spec spec = { .op = "read",
                                 .args = json_pack("{s:I}", "whole", (json_int_t)max_length),
                                 .max_reply = max_length,
                                 .data = call->data ? on_data : NULL,
                                 .done = done };
    send_request(call, path, &spec);
}

static void on_file(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_call struct file_call *call = ctx;
    call->done.content(call->ctx, err ? NULL : body, err);
}

void api_read_file(struct operation *op, const char *path, size_t max_length,
                   void (*data)(void *ctx, const char *bytes, size_t length), api_content_cb *done,
                   void *ctx)
{
    struct file_call *call = file_call_new(op, ctx);
    call->done.content = done;
    call->data = data;
    request_file(call, path, max_length, on_file);
}

/* If the fault is the file's own, the change that follows creates the file or reports the fault. */
static void hand_over_file(void *ctx, json_t *report, struct buffer *body, const struct error *err)
{
    static const struct buffer empty;
    auto_call struct file_call *call = ctx;
    struct sandbox *box = call->op->box;
    sandbox_hold(box); /* the callback may free the operation */
    if (call->op->is_cancelled)
        call->done.content(call->ctx, NULL, &error_cancelled);
    else if (!err)
        call->done.content(call->ctx, body, NULL);
    else if (err->code == ERR_UNAVAILABLE)
        call->done.content(call->ctx, NULL, err);
    else
        call->done.content(call->ctx, err->code == ERR_LIMIT ? NULL : &empty, NULL);
    sandbox_unlock(box);
    sandbox_release(box);
}

static void on_file_for_update(void *ctx, json_t *reply, const struct buffer *body,
                               const struct error *err)
{
    struct file_call *call = ctx;
    if (!err && (json_object_get(call->job, "encoding") || has_wide_bom(body->data, body->length)))
        start_job(call, hand_over_file);
    else
        hand_over_file(call, reply, (struct buffer *)body, err);
}

static void on_locked(void *ctx, const struct error *err)
{
    struct file_call *call = ctx;
    if (err)
        on_file(call, NULL, NULL, err);
    else
        request_file(call, call->path, call->max_length, on_file_for_update);
}

void api_read_for_update(struct operation *op, const char *path, const char *charset,
                         size_t max_length, api_content_cb *done, void *ctx)
{
    struct file_call *call = file_call_new(op, ctx);
    call->done.content = done;
    call->path = path;
    call->max_length = max_length;
    call->job = job_for("decode", charset);
    operation_lock(op, on_locked, call);
}

/* Writing and editing
 *
 * The guest agent changes UTF-8 files by itself. For any other, it replies that it has done
 * nothing. The helper then makes the new bytes, and a plain write stores them. Later calls are held
 * back from the start, since they would overtake those two steps. */

static void delay_later_calls(struct file_call *call)
{
    call->delaying = call->op->box;
    sandbox_hold(call->delaying); /* the last callback may free the operation */
    sandbox_delay_calls(call->delaying);
}

static void on_barrier(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct file_call *call = ctx;
    if (err)
        call->after_barrier(call, NULL, NULL, err);
    else
        start_job(call, call->after_barrier);
}

/* The helper's tunnel would overtake the requests that the guest agent has queued. */
static void start_job_in_turn(struct file_call *call, text_job_cb *done)
{
    call->after_barrier = done;
    send_request(
        call, call->path,
        &(struct request_spec){ .op = "barrier", .args = json_object(), .done = on_barrier });
}

static void send_write(struct file_call *call, struct buffer *content, reply_cb *done)
{
    send_request(
        call, call->path,
        &(struct request_spec){
            .op = "write", .args = json_copy(call->write_args), .body = content, .done = done });
}

static text_job_cb on_encoded;

static void on_written(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct file_call *call = ctx;
    if (!err && reply_is_encoded(reply) && call->job) {
        start_job(call, on_encoded);
        return;
    }
    struct write_reply result;
    struct error violation;
    if (!err && !reply_decode_write(reply, &result))
        err = operation_violation(call->op, "gave no path and size for a write", &violation);
    call->done.write(call->ctx, err ? NULL : &result, err);
    file_call_free(&call);
}

static void on_encoded(void *ctx, json_t *report, struct buffer *bytes, const struct error *err)
{
    struct file_call *call = ctx;
    json_decref(call->job);
    call->job = NULL;
    json_set_flag(call->write_args, "is_text", false);
    if (err)
        on_written(call, NULL, NULL, err);
    else
        send_write(call, bytes, on_written);
}

void api_write_file(struct operation *op, const struct write_request *request, api_write_cb *done,
                    void *ctx)
{
    static const struct error is_directory = {
        ERR_INVALID_ARGUMENT, "The path ends in '/', so it names a folder. Give a file's path; its "
                              "folders are made for it."
    };
    const char *slash = strrchr(request->path, '/');
    if (slash && !slash[1]) {
        done(ctx, NULL, &is_directory);
        return;
    }
    struct file_call *call = file_call_new(op, ctx);
    call->done.write = done;
    call->path = request->path;
    call->write_args = json_pack("{s:b, s:b, s:b}", "append", request->append, "executable",
                                 request->executable, "is_text", request->is_text);
    if (request->charset || (request->is_text && request->append)) {
        call->job = job_for(request->append ? "append" : "write", request->charset);
        buffer_append(&call->text, request->content->data, request->content->length);
        delay_later_calls(call);
    }
    if (request->charset)
        start_job_in_turn(call, on_encoded);
    else
        send_write(call, request->content, on_written);
}

static void finish_edit(struct file_call *call, const json_t *reply, const struct error *err)
{
    struct edit_reply result;
    struct error violation;
    if (!err && !reply_decode_edit(reply, &result))
        err = operation_violation(call->op, "gave no path and count for an edit", &violation);
    call->done.edit(call->ctx, err ? NULL : &result, err);
    file_call_free(&call);
}

static void on_edit_written(void *ctx, json_t *reply, const struct buffer *body,
                            const struct error *err)
{
    finish_edit(ctx, ((struct file_call *)ctx)->report, err);
}

static void on_edited_by_helper(void *ctx, json_t *report, struct buffer *bytes,
                                const struct error *err)
{
    struct file_call *call = ctx;
    if (err) {
        finish_edit(call, NULL, err);
        return;
    }
    call->report = json_incref(report);
    call->write_args = json_pack(
        "{s:{s:O?, s:O?, s:O?}}", "base", "size", json_object_get(report, "size"), "mtime_s",
        json_object_get(report, "mtime_s"), "mtime_ns", json_object_get(report, "mtime_ns"));
    send_write(call, bytes, on_edit_written);
}

static void on_edited(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    if (!err && reply_is_encoded(reply))
        start_job(ctx, on_edited_by_helper);
    else
        finish_edit(ctx, reply, err);
}

void api_edit_file(struct operation *op, const struct edit_request *request, api_edit_cb *done,
                   void *ctx)
{
    struct file_call *call = file_call_new(op, ctx);
    call->done.edit = done;
    call->path = request->path;
    struct buffer *body = request->old_text;
    json_auto_t *args =
        json_pack("{s:I, s:b, s:b}", "old_length", (json_int_t)body->length, "replace_all",
                  request->replace_all, "notebook", request->in_cells);
    buffer_move(body, request->new_text, request->new_text->length);
    buffer_append(&call->text, body->data, body->length);
    call->job = job_for("edit", request->charset);
    json_object_update(call->job, args);
    delay_later_calls(call);
    if (request->charset || request->in_cells)
        start_job_in_turn(call, on_edited_by_helper);
    else
        send_request(
            call, request->path,
            &(struct request_spec){
                .op = "edit", .args = json_incref(args), .body = body, .done = on_edited });
}

/* Recent files */

struct recent_listing {
    size_t count, unanswered;
    struct recent_files sandboxes[MAX_RECENT_SANDBOXES];
    struct recent_query {
        struct recent_listing *listing;
        json_t *parsed; /* what the files of the same index borrow from */
    } queries[MAX_RECENT_SANDBOXES];
    api_recent_cb *done;
    void *ctx;
};

static void finish_if_answered(struct recent_listing *listing)
{
    if (listing->unanswered > 0)
        return;
    listing->done(listing->ctx, listing->sandboxes, listing->count);
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->sandboxes[i].label);
        json_decref(listing->queries[i].parsed);
    }
    free(listing);
}

/* A sandbox that fails or stops meanwhile sends no body, and so lists nothing. */
static void on_recent(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct recent_query *query = ctx;
    struct recent_listing *listing = query->listing;
    query->parsed = reply_decode_recent(body, MAX_RECENT_FILES,
                                        &listing->sandboxes[query - listing->queries].files);
    listing->unanswered--;
    finish_if_answered(listing);
}

static void ask_for_recent(struct recent_listing *listing, struct sandbox *box)
{
    size_t index = listing->count++;
    listing->sandboxes[index].label = xstrdup(sandbox_label(box));
    listing->queries[index].listing = listing;
    listing->unanswered++;
    sandbox_request(box,
                    &(struct request_spec){ .op = "recent",
                                            .args = json_pack("{s:i}", "count", MAX_RECENT_FILES),
                                            .timeout_ms = RECENT_TIMEOUT_MS,
                                            .max_reply = 2 * MIB,
                                            .done = on_recent,
                                            .ctx = &listing->queries[index] });
}

void api_list_recent_files(struct client *client, api_recent_cb *done, void *ctx)
{
    struct recent_listing *listing = xmalloc(sizeof *listing);
    *listing = (struct recent_listing){ .done = done, .ctx = ctx };
    for (struct sandbox *box = sandbox_first(client->manager);
         box && listing->count < MAX_RECENT_SANDBOXES; box = sandbox_next(box))
        if (client_owns(client, box) && sandbox_state(box) == SANDBOX_RUNNING &&
            !sandbox_has_queue(box))
            ask_for_recent(listing, box);
    finish_if_answered(listing);
}
