#include "wire/project_reports.h"

#include <inttypes.h>

#include "base/text.h"

const char *const change_status_names[CHANGE_STATUSES] = {
    [CHANGE_ADDED] = "added",
    [CHANGE_MODIFIED] = "modified",
    [CHANGE_DELETED] = "deleted",
    [CHANGE_RENAMED] = "renamed",
};

struct change_entry reply_change(const struct reply_list *list, size_t index)
{
    const json_t *item = json_array_get(list->items, index);
    uint64_t status = json_get_count(item, "status", CHANGE_MODIFIED);
    return (struct change_entry){ json_get_string(item, "path", ""),
                                  json_get_string(item, "old_path", ""),
                                  status < CHANGE_STATUSES ? (enum change_status)status
                                                           : CHANGE_MODIFIED,
                                  json_get_string(item, "warning", NULL) };
}

void change_describe(struct buffer *into, const struct change_entry *change, const char *detail)
{
    buffer_printf(into, "%c ", "AMDR"[change->status]);
    if (change->status == CHANGE_RENAMED) {
        append_printable_line(into, change->old_path);
        buffer_puts(into, " -> ");
    }
    append_printable_line(into, change->path);
    if (detail)
        buffer_printf(into, " (%s)", detail);
    if (change->warning) {
        buffer_puts(into, "  Warning: ");
        append_printable_line(into, change->warning);
    }
}

void reply_decode_attach(const json_t *report, struct attach_report *out)
{
    *out = (struct attach_report){
        .files = json_get_count(report, "files", 0),
        .commit = json_get_string(report, "commit", NULL),
        .sandbox_commit = json_get_string(report, "sandbox_commit", NULL),
        .branch = json_get_string(report, "branch", NULL),
        .is_plain = json_get_flag(report, "is_plain"),
        .is_copied = json_get_flag(report, "is_copied"),
        .left_out = reply_list_of(report, "left_out", "left_out_count"),
        .notices = reply_list_of(report, "notices", "notices_count"),
    };
}

void reply_decode_changes(const json_t *report, struct changes_report *out)
{
    *out = (struct changes_report){
        .changes = reply_list_of(report, "changes", "changes_count"),
        .warnings = json_get_count(report, "warnings", 0),
        .unselected = json_get_count(report, "unselected", 0),
        .digest = json_get_string(report, "digest", NULL),
        .conflicts = reply_list_of(report, "conflicts", "conflicts_count"),
        .left_out = reply_list_of(report, "left_out", "left_out_count"),
        .ignored = reply_list_of(report, "ignored", "ignored_count"),
        .branch = json_get_string(report, "branch", NULL),
        .commit = json_get_string(report, "commit", NULL),
        .other_refs = reply_list_of(report, "other_refs", "other_refs_count"),
        .host_branch = json_get_string(report, "host_branch", NULL),
        .commits = json_get_count(report, "commits", 0),
    };
    for (size_t i = 0; i < CHANGE_STATUSES; i++)
        out->counts[i] = json_get_count(report, change_status_names[i], 0);
}

void changes_summarize(struct buffer *into, const struct changes_report *report)
{
    auto_buffer struct buffer kinds = { 0 };
    for (size_t i = 0; i < CHANGE_STATUSES; i++) {
        auto_free char *kind =
            xasprintf("%" PRIu64 " %s", report->counts[i], change_status_names[i]);
        if (report->counts[i] > 0)
            append_to_list(&kinds, kind);
    }
    buffer_printf(into, "%" PRIu64 " file%s", report->changes.total,
                  report->changes.total == 1 ? "" : "s");
    if (kinds.length > 0)
        buffer_printf(into, " (%s)", kinds.data);
}
