#include "ui/actions.h"

#include <sys/mman.h>

#include "archive/unpack.h"
#include "audit/timeline.h"
#include "base/base64.h"
#include "control/client.h"
#include "control/overview.h"
#include "os/fd.h"
#include "tools/format/changes_report.h"

#define TIMELINE_PAGE (64 * KIB)
#define MAX_DIFF (16 * MIB)

struct action {
    const json_t *request;
    struct control_target target;
    int body;
    struct error *err;
};

/* Takes the reference. */
static const char *answer_json(int body, json_t *value)
{
    json_auto_t *owned = value;
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, owned);
    write_all(body, text.data, text.length);
    return "application/json";
}

/* Returns the reply, or NULL with the error. */
static json_t *call(const struct action *action, const char *command, json_t *request, int file)
{
    json_auto_t *reply = control_call(&action->target, command, request, file);
    return report_check(reply, action->err) < 0 ? NULL : json_incref(reply);
}

static const char *call_and_answer(const struct action *action, const char *command,
                                   json_t *request)
{
    json_auto_t *reply = call(action, command, request, -1);
    return reply ? answer_json(action->body, json_object()) : NULL;
}

static const char *read_timeline(const struct action *action)
{
    const struct control_target *target = &action->target;
    uint64_t from = json_get_count(action->request, "from", 0);
    struct timeline_page page =
        from ? timeline_read_from(&target->store, target->id, TIMELINE_CALLS, from, TIMELINE_PAGE)
             : timeline_read_before(&target->store, target->id,
                                    json_get_count(action->request, "before", 0), TIMELINE_PAGE);
    return answer_json(action->body,
                       json_pack("{s:o, s:I, s:I, s:b}", "records", page.records, "start",
                                 (json_int_t)page.start, "end", (json_int_t)page.end, "has_earlier",
                                 page.has_earlier));
}

/* Only these types are served, as an SVG image could hold a script. */
static const char *read_image(const struct action *action)
{
    static const char *const types[] = { "image/png", "image/jpeg", "image/gif", "image/webp" };
    uint64_t cursor = json_get_count(action->request, "cursor", 0);
    json_auto_t *records =
        timeline_read_from(&action->target.store, action->target.id, TIMELINE_IMAGES, cursor, 1)
            .records;
    const json_t *image = json_array_get(records, 0);
    const char *data = json_get_string(image, "data", "");
    size_t type = json_get_choice(image, "mimeType", types, ARRAY_LEN(types));
    auto_buffer struct buffer bytes = { 0 };
    if (json_get_count(image, "cursor", 0) != cursor || type == ARRAY_LEN(types) ||
        !base64_decode(&bytes, data, strlen(data))) {
        error_set(action->err, ERR_NOT_FOUND, "That image is no longer kept.");
        return NULL;
    }
    write_all(action->body, bytes.data, bytes.length);
    return types[type];
}

/* A last line that MAX_DIFF has cut is left out. */
static json_t *read_lines_of_json(int file)
{
    auto_buffer struct buffer text = { 0 };
    json_t *items = json_array();
    lseek(file, 0, SEEK_SET);
    read_all(file, MAX_DIFF, &text);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n")) && rest;)
        json_array_append_new(items, json_loads(line, JSON_ALLOW_NUL, NULL));
    return items;
}

static const char *read_diff(const struct action *action)
{
    auto_fd int file = memfd_create("diff", MFD_CLOEXEC);
    json_auto_t *reply =
        call(action, "diff",
             json_pack("{s:b, s:I}", "by_file", true, "limit", (json_int_t)MAX_DIFF), file);
    if (!reply)
        return NULL;
    struct changes_report report;
    auto_buffer struct buffer summary = { 0 }, omissions = { 0 };
    reply_decode_changes(reply, &report);
    changes_summarize(&summary, &report);
    changes_list_omissions(&omissions, &report);
    return answer_json(action->body,
                       json_pack("{s:o, s:I, s:s?, s:o, s:o}", "files", read_lines_of_json(file),
                                 "total", (json_int_t)report.changes.total, "digest", report.digest,
                                 "summary", json_from_text(buffer_text(&summary)), "omissions",
                                 json_from_text(buffer_text(&omissions))));
}

/* A conflict is an answer, since it comes with a list. */
static const char *merge(const struct action *action, const char *command, json_t *request)
{
    json_auto_t *reply = control_call(&action->target, command, request, -1);
    bool has_failed = report_check(reply, action->err) < 0;
    if (has_failed && action->err->code != ERR_CONFLICT)
        return NULL;
    struct changes_report report;
    auto_buffer struct buffer text = { 0 };
    reply_decode_changes(reply, &report);
    if (has_failed && report.conflicts.total == 0 && streq(command, "apply")) {
        buffer_puts(&text, "Nothing was applied, as the changes are no longer those that are "
                           "shown. Refresh, and review them again.");
    } else if (has_failed) {
        buffer_printf(&text, "%s\n", action->err->message);
        changes_list_conflicts(&text, &report);
    } else {
        changes_summarize(&text, &report);
    }
    return answer_json(action->body, json_pack("{s:o, s:s}", has_failed ? "conflict" : "summary",
                                               json_from_text(text.data), "id",
                                               json_get_string(reply, "apply_id", "")));
}

static const char *apply(const struct action *action)
{
    const char *digest = json_get_string(action->request, "digest", "");
    if (!*digest) {
        error_set(action->err, ERR_INVALID_ARGUMENT, "An apply needs the digest of a diff.");
        return NULL;
    }
    return merge(action, "apply", json_pack("{s:s}", "digest", digest));
}

static const char *undo(const struct action *action)
{
    return merge(action, "undo",
                 json_pack("{s:s}", "digest", json_get_string(action->request, "digest", "")));
}

static const char *allow(const struct action *action)
{
    return call_and_answer(action, "allow",
                           json_pack("{s:[s], s:b, s:b}", "hosts",
                                     json_get_string(action->request, "host", ""), "is_offered",
                                     !json_get_flag(action->request, "undo"), "undo",
                                     json_get_flag(action->request, "undo")));
}

static const char *stop(const struct action *action)
{
    return call_and_answer(action, "stop", json_object());
}

static const char *download(const struct action *action)
{
    json_auto_t *reply = call(
        action, "read", json_pack("{s:s}", "path", json_get_string(action->request, "path", "")),
        action->body);
    return reply ? "application/octet-stream" : NULL;
}

static const char *list(const struct ui_options *options, int body, struct error *err)
{
    struct store store;
    if (store_open(&store, options->manager->state_dir, err) < 0)
        return NULL;
    json_t *all = json_pack("{s:o, s:o}", "sandboxes", control_overview(&store, options->principal),
                            "state_dir", json_from_text(store.path));
    store_close(&store);
    return answer_json(body, all);
}

const char *ui_act(const struct ui_options *options, const json_t *request, int body,
                   struct error *err)
{
    static const struct {
        const char *name;
        const char *(*run)(const struct action *action);
    } actions[] = {
        { "timeline", read_timeline },
        { "image", read_image },
        { "diff", read_diff },
        { "apply", apply },
        { "undo", undo },
        { "allow", allow },
        { "stop", stop },
        { "download", download },
    };
    const char *name = json_get_string(request, "action", "");
    if (streq(name, "list"))
        return list(options, body, err);
    for (size_t i = 0; i < ARRAY_LEN(actions); i++) {
        if (!streq(actions[i].name, name))
            continue;
        struct action action = { request, .body = body, .err = err };
        const char *type = control_target_open(&action.target, options->manager, options->principal,
                                               json_get_string(request, "sandbox", NULL), err) < 0
                               ? NULL
                               : actions[i].run(&action);
        control_target_clear(&action.target);
        return type;
    }
    error_set(err, ERR_INVALID_ARGUMENT, "There is no such action. Reload the page.");
    return NULL;
}
