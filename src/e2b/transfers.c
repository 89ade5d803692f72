/* envd's /files: downloads and uploads of any size. */
#include <strings.h>

#include "e2b/file_action.h"
#include "e2b/handlers.h"
#include "e2b/record.h"

#define MAX_FILES 10000

/* Downloads */

struct download {
    struct file_action action;
    uint64_t left;
};

static void on_size(struct file_action *action, const json_t *line)
{
    struct download *download = container_of(action, struct download, action);
    struct httpd_request *request = action->call->request;
    download->left = json_get_count(line, "size", 0);
    action->has_content = true;
    if (!request)
        return;
    request->is_unbounded = true;
    httpd_open_sized_stream(request, "application/octet-stream", download->left);
    httpd_add_header(request, "X-Content-Type-Options", "nosniff");
    httpd_add_header(request, "Content-Security-Policy", "sandbox");
}

static void on_content(struct file_action *action, struct buffer *bytes)
{
    struct download *download = container_of(action, struct download, action);
    buffer_truncate(bytes, MIN(bytes->length, download->left));
    download->left -= bytes->length;
    action->is_done = download->left == 0;
    e2b_write(action->call, bytes);
    if (action->is_done)
        stream_close(action->stream);
}

static void on_downloaded(struct file_action *action, const struct error *err)
{
    if (err)
        e2b_fail(action->call, err);
    else
        e2b_finish(action->call);
}

void e2b_download(struct e2b_call *call)
{
    static const struct file_action_events events = { .line = on_size,
                                                      .ended = on_downloaded,
                                                      .content = on_content };
    static const struct e2b_hooks hooks = { .writable = file_action_resume };
    json_t *args = file_action_args(call, "download", e2b_query(call, "path") ?: "");
    file_action_start(e2b_set_state(call, sizeof(struct download), &hooks), call, args, &events);
}

/* Uploads */

struct file_upload {
    struct file_action action;
    bool is_form;
    size_t count;
    char *part; /* the form's name for the current file, or NULL */
    uint64_t part_bytes;
    struct buffer chunks; /* for the guest */
    json_t *written;
};

static void begin_file(struct file_upload *upload, const char *name)
{
    static const struct error unnamed = {
        ERR_INVALID_ARGUMENT, "An upload has a path, or up to 10,000 files that each have a name."
    };
    const char *given =
        upload->count++ == 0 ? e2b_query(upload->action.call, "path") ?: name : name;
    if (!*given || upload->count > MAX_FILES)
        file_action_abort(&upload->action, &unnamed);
    auto_free char *path = record_resolve(upload->action.call->metadata, given);
    if (upload->part)
        chunk_append(&upload->chunks, UPLOAD_END, "", 0);
    chunk_append(&upload->chunks, UPLOAD_PATH, path, strlen(path));
    free(upload->part);
    upload->part = xstrdup(name);
    upload->part_bytes = 0;
}

static void on_part(void *ctx, const char *filename, uint64_t offset, const char *bytes,
                    size_t length)
{
    struct file_upload *upload = ((struct e2b_call *)ctx)->state;
    if (offset == 0 && (!upload->part || upload->part_bytes > 0 || !streq(upload->part, filename)))
        begin_file(upload, filename);
    upload->part_bytes += length;
    if (length > 0)
        chunk_append(&upload->chunks, UPLOAD_DATA, bytes, length);
}

static void on_input(struct e2b_call *call)
{
    static const struct error malformed = {
        ERR_INVALID_ARGUMENT, "The multipart form is malformed, or has no part named file."
    };
    struct file_upload *upload = call->state;
    struct buffer *received = &call->received;
    bool is_valid = true;
    if (!upload->is_form)
        on_part(call, "", upload->part ? 1 : 0, buffer_text(received), received->length);
    else if (received->length > 0)
        is_valid = httpd_parse_form(call->request, received->data, received->length, on_part);
    buffer_truncate(received, 0);
    if (call->has_body_ended && upload->is_form)
        is_valid = is_valid && httpd_parse_form(call->request, "", 0, on_part) && upload->part;
    if (!is_valid)
        file_action_abort(&upload->action, &malformed);
    if (call->has_body_ended)
        chunk_append(&upload->chunks, UPLOAD_END, "", 0);
    stream_write(upload->action.stream, &upload->chunks);
    if (call->has_body_ended)
        stream_end_writing(upload->action.stream);
    e2b_pause_input(call, stream_is_full(upload->action.stream));
}

static void on_drained(struct file_action *action)
{
    e2b_pause_input(action->call, false);
}

static void on_written(struct file_action *action, const json_t *line)
{
    struct file_upload *upload = container_of(action, struct file_upload, action);
    const char *path = json_get_string(line, "path", "");
    if (json_array_size(upload->written) < upload->count)
        json_array_append_new(upload->written, json_pack("{s:s, s:s, s:s}", "name", basename(path),
                                                         "type", "file", "path", path));
}

static void on_uploaded(struct file_action *action, const struct error *err)
{
    struct file_upload *upload = container_of(action, struct file_upload, action);
    json_auto_t *written = upload->written;
    free(upload->part);
    buffer_clear(&upload->chunks);
    if (err)
        e2b_fail_with_status(action->call, action->is_disk_full ? 507 : 0, err);
    else
        e2b_reply(action->call, 200, json_incref(written));
}

void e2b_upload(struct e2b_call *call)
{
    static const struct file_action_events events = { .line = on_written,
                                                      .ended = on_uploaded,
                                                      .drained = on_drained };
    static const struct e2b_hooks hooks = { .input = on_input };
    static const char form[] = "multipart/form-data";
    const char *encoding = httpd_header(call->request, "Content-Encoding") ?: "identity";
    bool is_form =
        strncasecmp(httpd_header(call->request, "Content-Type") ?: "", form, strlen(form)) == 0;
    bool is_gzip = !is_form && streq(encoding, "gzip");
    if (!is_gzip && !streq(encoding, "identity")) {
        e2b_fail_with(call, ERR_INVALID_ARGUMENT,
                      "sandpit does not support the Content-Encoding %.40s for this upload. Send "
                      "gzip as application/octet-stream.",
                      encoding);
        return;
    }
    struct file_upload *upload = e2b_set_state(call, sizeof *upload, &hooks);
    upload->is_form = is_form;
    upload->written = json_array();
    file_action_start(&upload->action, call,
                      json_pack("{s:s, s:b}", "action", "upload", "gzip", is_gzip), &events);
}
