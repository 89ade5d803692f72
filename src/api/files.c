#include "api/files.h"

#include "api/core/operation_private.h"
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
    const char *path;                                          /* of api_read_for_update */
    size_t max_length;
    struct read_result read; /* while its picture is being fetched */
};

static struct file_call *file_call_new(struct operation *op, void *ctx)
{
    struct file_call *call = xmalloc(sizeof *call);
    *call = (struct file_call){ .op = op, .ctx = ctx };
    return call;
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
    auto_free struct file_call *call = ctx;
    call->read.reply.path = pictures[0].path; /* the reply that had it is gone */
    call->read.picture = &pictures[0];
    call->done.page(call->ctx, &call->read, NULL);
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
    json_auto_t *entries = NULL;
    if (!err && result->reply.kind == READ_DIRECTORY)
        entries = reply_decode_entries(body, &result->entries);
    result->body = body;
    call->done.page(call->ctx, err ? NULL : result, err);
    free(call);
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
    if (request->encoding != ENCODING_DETECT)
        json_set_string(args, "encoding", request->encoding == ENCODING_BINARY ? "base64" : "utf8");

    struct file_call *call = file_call_new(op, ctx);
    call->done.page = done;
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
    auto_free struct file_call *call = ctx;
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
static void on_file_for_update(void *ctx, json_t *reply, const struct buffer *body,
                               const struct error *err)
{
    static const struct buffer empty;
    auto_free struct file_call *call = ctx;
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

static void on_locked(void *ctx, const struct error *err)
{
    struct file_call *call = ctx;
    if (err)
        on_file(call, NULL, NULL, err);
    else
        request_file(call, call->path, call->max_length, on_file_for_update);
}

void api_read_for_update(struct operation *op, const char *path, size_t max_length,
                         api_content_cb *done, void *ctx)
{
    struct file_call *call = file_call_new(op, ctx);
    call->done.content = done;
    call->path = path;
    call->max_length = max_length;
    operation_lock(op, on_locked, call);
}

/* Writing and editing */

static void on_written(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct file_call *call = ctx;
    struct write_reply result;
    struct error violation;
    if (!err && !reply_decode_write(reply, &result))
        err = operation_violation(call->op, "gave no path and size for a write", &violation);
    call->done.write(call->ctx, err ? NULL : &result, err);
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
    json_t *args =
        json_pack("{s:b, s:b}", "append", request->append, "executable", request->executable);
    send_request(call, request->path,
                 &(struct request_spec){
                     .op = "write", .args = args, .body = request->content, .done = on_written });
}

static void on_edited(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct file_call *call = ctx;
    struct edit_reply result;
    struct error violation;
    if (!err && !reply_decode_edit(reply, &result))
        err = operation_violation(call->op, "gave no path and count for an edit", &violation);
    call->done.edit(call->ctx, err ? NULL : &result, err);
}

void api_edit_file(struct operation *op, const struct edit_request *request, api_edit_cb *done,
                   void *ctx)
{
    struct file_call *call = file_call_new(op, ctx);
    call->done.edit = done;
    struct buffer *body = request->old_text;
    json_t *args = json_pack("{s:I, s:b}", "old_length", (json_int_t)body->length, "replace_all",
                             request->replace_all);
    buffer_move(body, request->new_text, request->new_text->length);
    send_request(
        call, request->path,
        &(struct request_spec){ .op = "edit", .args = args, .body = body, .done = on_edited });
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
