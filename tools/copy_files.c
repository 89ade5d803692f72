/* copy_files: copies between a shared host directory and the sandbox, or hands the user a file. */
#include <inttypes.h>

#include "api/copy.h"
#include "base/text.h"
#include "tools/table.h"

#define MAX_PATHS_SHOWN 50

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Puts a list and its count in the structured result, and its first paths in the text. */
static void show_list(struct call *call, const struct reply_list *list, const char *key,
                      const char *label, struct buffer *text)
{
    json_t *items = json_array();
    for (size_t i = 0; i < list->length; i++) {
        struct path_entry entry = reply_path(list, i);
        json_array_append_new(items, entry.reason ? json_pack("{s:s, s:s}", "path", entry.path,
                                                              "reason", entry.reason)
                                                  : json_string(entry.path));
        if (i < MAX_PATHS_SHOWN)
            buffer_printf(text, "%s %s%s%s\n", label, entry.path, entry.reason ? ": " : "",
                          entry.reason ?: "");
    }
    uint64_t shown = MIN(list->length, MAX_PATHS_SHOWN);
    if (list->total > shown)
        buffer_printf(text, "%s %" PRIu64 " more\n", label, list->total - shown);
    auto_free char *count_key = xasprintf("%s_count", key);
    json_object_set_new(call->structured, key, items);
    json_set_count(call->structured, count_key, list->total);
}

static void note_backup(struct call *call, const struct copy_result *result)
{
    auto_free char *retention = duration_format(result->retention_ms / 1000);
    json_set_string(call->structured, "backup_path", result->backup_path);
    call_note(call, "The host's previous versions are kept for %s in %s on the host.", retention,
              result->backup_path);
}

static void note_outbox(struct call *call, const struct copy_result *result)
{
    auto_free char *retention = duration_format(result->retention_ms / 1000);
    json_set_string(call->structured, result->url ? "url" : "host_path",
                    result->url ?: result->host_path);
    json_object_set_new(call->structured, "retention_s", json_seconds(result->retention_ms));
    call_note(call,
              "Give the user that %s. The copy is kept for %s, even if the sandbox is deleted.",
              result->url ? "URL; anyone who has it can download" : "path", retention);
    if (result->dropped_copies == 0)
        return;
    json_set_count(call->structured, "dropped_copies", result->dropped_copies);
    call_note(call, "To make room, the oldest copies of this path were deleted: %zu.",
              result->dropped_copies);
}

static void succeed(struct call *call, const struct copy_result *result)
{
    const struct copy_report *report = &result->report;
    uint64_t files = report->files, skipped = report->skipped.total;
    auto_buffer struct buffer text = { 0 }, tail = { 0 };
    json_set_count(call->structured, "files", files);
    json_set_count(call->structured, "bytes", report->bytes);
    json_set_count(call->structured, "unchanged", report->unchanged);

    if (report->edited.total > 0) {
        show_list(call, &report->edited, "edited", "Edited on the host:", &text);
        call_note(call,
                  "Warning: %" PRIu64 " replaced file%s had content that no earlier copy accounts "
                  "for, such as a newer edit on the host. Tell the user.",
                  report->edited.total, plural(report->edited.total));
    }
    show_list(call, &report->skipped, "skipped", "Skipped", &text);
    show_list(call, &report->replaced, "replaced", "Replaced", &text);
    if (report->replaced.total > 0)
        buffer_printf(&tail, ", replacing %" PRIu64, report->replaced.total);
    if (files > 0 && skipped > 0)
        buffer_printf(&tail, ", and skipped %" PRIu64, skipped);
    if (report->unchanged > 0)
        buffer_printf(&tail, "; %" PRIu64 " unchanged", report->unchanged);

    auto_free char *what = files == 0 && skipped > 0
                               ? xasprintf("Skipped %" PRIu64 ", and copied nothing", skipped)
                               : xasprintf("Copied %" PRIu64 " file%s (%" PRIu64 " bytes)", files,
                                           plural(files), report->bytes);
    bool outward = call_string_is(call, "direction", "out");
    if (!call_has(call, "host_path"))
        note_outbox(call, result);
    if (result->url)
        result_succeed(call, &text, "%s to %s for download%s%s.", what, result->url,
                       result->is_zip ? " as a zip" : "", buffer_text(&tail));
    else
        result_succeed(call, &text, "%s to %s %s%s.", what,
                       outward ? result->host_path : call_string(call, "path"),
                       outward ? "on the host" : "in the sandbox", buffer_text(&tail));
}

static void on_copied(void *ctx, const struct copy_result *result, const struct error *err)
{
    struct call *call = ctx;
    if (result->backup_path)
        note_backup(call, result);
    if (!err) {
        succeed(call, result);
        return;
    }
    if (err->code == ERR_CONFLICT) {
        auto_buffer struct buffer text = { 0 };
        show_list(call, &result->report.conflicts, "conflicts", "Conflict in", &text);
        call_note(call, "%s", buffer_text(&text));
    }
    result_fail(call, err);
}

void tool_copy_files(struct call *call)
{
    struct copy_request request = { .outward = call_string_is(call, "direction", "out"),
                                    .host_path = call_string(call, "host_path"),
                                    .path = call_string(call, "path") };
    if (call_has(call, "overwrite"))
        request.overwrite = call_flag(call, "overwrite") ? OVERWRITE_ALL : OVERWRITE_NONE;
    api_copy(call_operation(call), &request, on_copied, call);
}
