#include "tools/resources/files.h"

#include <limits.h>
#include <strings.h>

#include "api/files.h"
#include "base/text.h"
#include "base/utf8.h"
#include "tools/format/masks.h"
#include "wire/picture_format.h"

#define SCHEME "sandbox://"
#define MAX_RESOURCE_MIB 4
#define MAX_AT_ONCE 32

json_t *resources_templates(void)
{
    return json_pack(
        "[{s:s, s:s, s:s}]", "uriTemplate", SCHEME "{sandbox_id}/{+path}", "name",
        "A sandbox's file", "description",
        "The sandbox's id or name, and a path from its root, such as workspace/notes.md");
}

/* Returns the MIME type for the path's suffix, or NULL. */
static const char *type_by_name(const char *path)
{
    static const char *const types[][2] = {
        { ".csv", "text/csv" },      { ".gif", "image/gif" },       { ".html", "text/html" },
        { ".jpeg", "image/jpeg" },   { ".jpg", "image/jpeg" },      { ".json", "application/json" },
        { ".md", "text/markdown" },  { ".pdf", "application/pdf" }, { ".png", "image/png" },
        { ".svg", "image/svg+xml" }, { ".webp", "image/webp" },
    };
    for (size_t i = 0; i < ARRAY_LEN(types); i++)
        if (strcasecmp(strrchr(path, '.') ?: "", types[i][0]) == 0)
            return types[i][1];
    return NULL;
}

/* Few may be under way at once, as a resource can be far longer than a tool's result. */
static int check_concurrency(const struct call *call, struct error *err)
{
    size_t count = 0;
    const struct call *each;
    LIST_FOREACH (each, &call->peer->calls, link)
        count += each->tool->is_method;
    if (count > MAX_AT_ONCE)
        return fail(err, ERR_LIMIT, "%d requests for resources are under way. Wait for one to end.",
                    MAX_AT_ONCE);
    return 0;
}

/* Listing */

static json_t *uri_for(const char *label, const char *path)
{
    auto_buffer struct buffer uri = { 0 };
    auto_free char *parts = xstrdup(path);
    buffer_printf(&uri, SCHEME "%s" GUEST_WORKSPACE, label);
    for (char *rest = parts, *part; (part = strsep(&rest, "/"));) {
        buffer_puts(&uri, "/");
        append_percent_encoded(&uri, part);
    }
    return json_string(uri.data);
}

/* A path with a secret in it is left out, as its masked form would name no file. */
static void add_files(const struct call *call, const struct recent_files *sandbox,
                      json_t *resources)
{
    for (size_t i = 0; i < sandbox->files.length; i++) {
        struct file_entry file = reply_recent_file(&sandbox->files, i);
        if (!file.name)
            continue;
        auto_buffer struct buffer masked = { 0 };
        buffer_puts(&masked, file.name);
        if (redact_buffer(call_redactor(call), &masked, SEARCH_TEXT, NULL))
            continue;
        json_array_append_new(resources,
                              json_pack("{s:o, s:s, s:s+, s:s*, s:I}", "uri",
                                        uri_for(sandbox->label, file.name), "name", file.name,
                                        "description", "In sandbox ", sandbox->label, "mimeType",
                                        type_by_name(file.name), "size", (json_int_t)file.size));
    }
}

static void on_listed(void *ctx, const struct recent_files *sandboxes, size_t count)
{
    struct call *call = ctx;
    json_t *resources = json_array();
    for (size_t i = 0; i < count; i++)
        add_files(call, &sandboxes[i], resources);
    call_reply(call, json_pack("{s:o}", "resources", resources));
}

void resources_list(struct call *call, const struct error *refusal)
{
    struct error err;
    if (refusal || check_concurrency(call, &err) < 0)
        call_fail(call, refusal ?: &err);
    else
        api_list_recent_files(call->peer->client, on_listed, call);
}

/* Reading */

int resources_admit_read(struct call *call, struct error *err)
{
    json_t *args = call->args;
    const char *uri = json_get_string(args, "uri", "");
    const char *label = starts_with(uri, SCHEME) ? uri + strlen(SCHEME) : "";
    const char *path = strchr(label, '/');
    if (!path || path == label || strstr(path, "%00") || strlen(uri) > (size_t)3 * PATH_MAX)
        return fail(err, ERR_NOT_FOUND,
                    "There is no resource '%.200s'. A file's URI is like " SCHEME
                    "ID_OR_NAME" GUEST_WORKSPACE "/notes.md.",
                    uri);
    auto_free char *decoded = percent_decode(path, strlen(path));
    json_object_set_new(args, "sandbox_id", json_from_bytes(label, (size_t)(path - label)));
    json_set_string(args, "path", decoded);
    return check_concurrency(call, err);
}

static json_t *text_contents(struct call *call, const char *type, const struct buffer *body)
{
    auto_buffer struct buffer shown = { 0 };
    buffer_append(&shown, body->data, body->length);
    redact_buffer(call_redactor(call), &shown, SEARCH_TEXT, result_of(call)->masks);
    return json_pack("{s:s, s:o}", "mimeType", type ?: "text/plain", "text",
                     json_from_bytes(shown.data, shown.length));
}

/* A blob is exact or refused, since a mask would corrupt it. */
static json_t *blob_contents(struct call *call, const char *type, const struct buffer *body,
                             struct error *err)
{
    enum picture_format format = picture_format(body->data, body->length);
    auto_redaction struct redaction redaction =
        redaction_start(call_redactor(call), body->data, body->length,
                        format == PICTURE_NONE ? SEARCH_TEXT : SEARCH_IMAGE);
    const struct span *secret = redaction_first_in(&redaction, 0, body->length);
    if (secret) {
        masks_refuse_binary(secret->kind, secret->start, err);
        return NULL;
    }
    type = format == PICTURE_NONE ? type : picture_mime_types[format];
    return json_pack("{s:s, s:o}", "mimeType", type ?: "application/octet-stream", "blob",
                     json_base64(body->data, body->length));
}

static json_t *contents_of(struct call *call, const struct buffer *body, struct error *err)
{
    const char *type = type_by_name(json_get_string(call->args, "path", ""));
    const char *bytes = buffer_text(body);
    bool is_text = !memchr(bytes, '\0', body->length) && utf8_is_valid(bytes, body->length);
    return is_text ? text_contents(call, type, body) : blob_contents(call, type, body, err);
}

static void on_read(void *ctx, const struct buffer *content, const struct error *err)
{
    struct call *call = ctx;
    struct error refusal;
    json_t *contents = err ? NULL : contents_of(call, content, &refusal);
    if (!contents) {
        result_fail(call, err ?: &refusal);
        return;
    }
    json_object_set(contents, "uri", json_object_get(call->args, "uri"));
    call->reply = json_pack("{s:[o]}", "contents", contents);
    result_succeed(call, NULL, "ok");
}

void resources_read(struct call *call)
{
    api_read_file(call_operation(call), call_string(call, "path"), MAX_RESOURCE_MIB * MIB, NULL,
                  on_read, call);
}
