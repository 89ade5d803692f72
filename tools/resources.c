#include "tools/resources.h"

#include <strings.h>

#include "base/utf8.h"
#include "tools/format/masks.h"
#include "wire/picture_format.h"

#define SCHEME "sandbox://"
#define MAX_RESOURCE_MIB 4
#define MAX_SANDBOXES_LISTED 8
#define MAX_FILES_LISTED 200
#define MAX_AT_ONCE 32
#define LIST_TIMEOUT_MS 5000

json_t *resources_templates(void)
{
    return json_pack(
        "[{s:s, s:s, s:s}]", "uriTemplate", SCHEME "{sandbox_id}/{+path}", "name",
        "A sandbox's file", "description",
        "The sandbox's id or name, and a path from its root, such as workspace/notes.md");
}

/* NULL if the suffix does not tell. */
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

/* Their results are far longer than a tool's. */
static int check_room(const struct call *call, struct error *err)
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

struct survey {
    struct call *call;
    size_t count, unanswered;
    struct directory {
        struct survey *survey;
        char *label;
        json_t *files;
    } directories[MAX_SANDBOXES_LISTED];
};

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

/* A path with a secret in it is left out, as a masked one would lead nowhere. */
static void add_files(const struct directory *directory, json_t *resources)
{
    for (size_t i = 0; i < MIN(json_array_size(directory->files), MAX_FILES_LISTED); i++) {
        json_t *file = json_array_get(directory->files, i);
        const char *path = json_get_string(file, "path", NULL);
        json_auto_t *masked =
            redact_json(redactor_of(directory->survey->call), file, SEARCH_TEXT, NULL);
        if (path && !masked)
            json_array_append_new(
                resources,
                json_pack("{s:o, s:s, s:s+, s:s*, s:I}", "uri", uri_for(directory->label, path),
                          "name", path, "description", "In sandbox ", directory->label, "mimeType",
                          type_by_name(path), "size", (json_int_t)json_get_count(file, "size", 0)));
    }
}

static void answer_if_complete(struct survey *survey)
{
    if (survey->unanswered > 0)
        return;
    json_t *resources = json_array();
    for (struct directory *each = survey->directories; each < survey->directories + survey->count;
         each++) {
        add_files(each, resources);
        json_decref(each->files);
        free(each->label);
    }
    call_reply(survey->call, json_pack("{s:o}", "resources", resources));
    free(survey);
}

/* One that fails or stops meanwhile has nothing to list. */
static void on_listed(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct directory *directory = ctx;
    json_auto_t *listing = json_parse_object(buffer_text(body), body->length);
    directory->files = json_incref(json_object_get(listing, "files"));
    directory->survey->unanswered--;
    answer_if_complete(directory->survey);
}

static void ask_for_files(struct survey *survey, struct sandbox *box)
{
    struct directory *directory = &survey->directories[survey->count++];
    *directory = (struct directory){ survey, xstrdup(sandbox_label(box)), NULL };
    survey->unanswered++;
    sandbox_request(box,
                    &(struct request_spec){ .op = "recent",
                                            .args = json_pack("{s:i}", "count", MAX_FILES_LISTED),
                                            .timeout_ms = LIST_TIMEOUT_MS,
                                            .max_reply = 2 * MIB,
                                            .done = on_listed,
                                            .ctx = directory });
}

static bool is_awake(const struct sandbox *box)
{
    return sandbox_is_live(box) && sandbox_was_set_up(box) && !(box->state == SANDBOX_PAUSED) &&
           !sandbox_has_queue(box);
}

void resources_list(struct call *call, const struct error *refusal)
{
    struct error err;
    if (refusal || check_room(call, &err) < 0) {
        call_fail(call, refusal ?: &err);
        return;
    }
    struct survey *survey = xmalloc(sizeof *survey);
    *survey = (struct survey){ .call = call };
    struct sandbox *box;
    TAILQ_FOREACH (box, &client_of(call)->manager->sandboxes, link)
        if (survey->count < MAX_SANDBOXES_LISTED && client_owns(client_of(call), box) &&
            is_awake(box))
            ask_for_files(survey, box);
    answer_if_complete(survey);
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
    return check_room(call, err);
}

static json_t *text_contents(struct call *call, const char *type, const struct buffer *body)
{
    auto_buffer struct buffer shown = { 0 };
    buffer_append(&shown, body->data, body->length);
    redact_buffer(redactor_of(call), &shown, SEARCH_TEXT, task_of(call)->masks);
    return json_pack("{s:s, s:o}", "mimeType", type ?: "text/plain", "text",
                     json_from_bytes(shown.data, shown.length));
}

/* A blob is exact or refused, since a mask would corrupt it. */
static json_t *blob_contents(struct call *call, const char *type, const struct buffer *body,
                             struct error *err)
{
    enum picture_format format = picture_format(body->data, body->length);
    auto_redaction struct redaction redaction =
        redaction_start(redactor_of(call), body->data, body->length,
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

static void on_read(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct call *call = ctx;
    struct error refusal;
    json_t *contents = err ? NULL : contents_of(call, body, &refusal);
    if (!contents) {
        call_fail(call, err ?: &refusal);
        return;
    }
    json_object_set(contents, "uri", json_object_get(call->args, "uri"));
    call_reply(call, json_pack("{s:[o]}", "contents", contents));
}

void resources_read(struct call *call, struct sandbox *box)
{
    json_t *args = json_object();
    task_pass_argument(call, args, "path");
    json_set_count(args, "whole", MAX_RESOURCE_MIB * MIB);
    task_request(call, &(struct request_spec){ .op = "read",
                                               .args = args,
                                               .max_reply = MAX_RESOURCE_MIB * MIB,
                                               .done = on_read });
}
