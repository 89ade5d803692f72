#include "tools/format/changes_report.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"

#define MAX_NAMED 10

static void append_change(struct buffer *into, const struct change_entry *change)
{
    change_describe(into, change, NULL);
    buffer_puts(into, "\n");
}

static void choose(const struct reply_list *list, bool with_warning, size_t *budget, bool *chosen)
{
    for (size_t i = 0; i < list->length; i++) {
        struct change_entry change = reply_change(list, i);
        auto_buffer struct buffer line = { 0 };
        if ((change.warning != NULL) != with_warning)
            continue;
        append_change(&line, &change);
        if (line.length > *budget)
            return;
        *budget -= line.length;
        chosen[i] = true;
    }
}

void changes_list(struct buffer *into, const struct changes_report *report, size_t budget)
{
    auto_free bool *chosen = xzalloc(report->changes.length + 1);
    struct changes_report rest = *report;
    choose(&report->changes, true, &budget, chosen);
    choose(&report->changes, false, &budget, chosen);
    for (size_t i = 0; i < report->changes.length; i++) {
        struct change_entry change = reply_change(&report->changes, i);
        if (!chosen[i])
            continue;
        append_change(into, &change);
        rest.changes.total--;
        rest.counts[change.status]--;
        if (change.warning)
            rest.warnings--;
    }
    if (rest.changes.total == 0)
        return;
    buffer_puts(into, "Not listed: ");
    changes_summarize(into, &rest);
    buffer_printf(into, ", of which %" PRIu64 " with a warning.\n", rest.warnings);
}

void changes_list_warnings(struct buffer *into, const struct changes_report *report)
{
    uint64_t shown = 0;
    for (size_t i = 0; i < report->changes.length; i++) {
        struct change_entry change = reply_change(&report->changes, i);
        if (change.warning) {
            append_change(into, &change);
            shown++;
        }
    }
    if (report->warnings > shown)
        buffer_printf(into, "%" PRIu64 " more have a warning.\n", report->warnings - shown);
}

void changes_list_conflicts(struct buffer *into, const struct changes_report *report)
{
    const struct reply_list *list = &report->conflicts;
    for (size_t i = 0; i < list->length; i++) {
        struct path_entry entry = reply_path(list, i);
        buffer_puts(into, "Conflict in ");
        append_printable_line(into, entry.path);
        buffer_puts(into, ": ");
        append_printable_line(into, entry.reason ?: "");
        buffer_puts(into, ".\n");
    }
    if (list->total > list->length)
        buffer_printf(into, "There are %" PRIu64 " more conflicts.\n", list->total - list->length);
}

static bool has_reason(const struct reply_list *list, size_t index, const char *reason)
{
    return streq(reply_path(list, index).reason ?: "", reason);
}

/* Names the paths that have this reason. `unlisted` more may have it too. */
static void append_paths(struct buffer *into, const struct reply_list *list, const char *reason,
                         uint64_t unlisted)
{
    uint64_t count = 0;
    for (size_t i = 0; i < list->length; i++) {
        if (!has_reason(list, i, reason) || ++count > MAX_NAMED)
            continue;
        auto_free char *path = xstrndup(reply_path(list, i).path, 200);
        buffer_puts(into, count > 1 ? ", " : " ");
        append_printable_line(into, path);
    }
    if (count + unlisted > MIN(count, MAX_NAMED))
        buffer_printf(into, " and %" PRIu64 " more", count + unlisted - MIN(count, MAX_NAMED));
}

void changes_list_by_reason(struct buffer *into, const char *label, const struct reply_list *list)
{
    for (size_t i = 0, first; i < list->length; i++) {
        const char *reason = reply_path(list, i).reason ?: "";
        for (first = 0; !has_reason(list, first, reason);)
            first++;
        if (first < i)
            continue;
        buffer_puts(into, label);
        append_paths(into, list, reason, 0);
        buffer_puts(into, ": ");
        append_printable_line(into, reason);
        buffer_puts(into, ".\n");
    }
    if (list->total > list->length)
        buffer_printf(into, "%s %" PRIu64 " more.\n", label, list->total - list->length);
}

void changes_list_other_refs(struct buffer *into, const char *label,
                             const struct changes_report *report)
{
    const struct reply_list *refs = &report->other_refs;
    if (refs->total == 0)
        return;
    buffer_printf(into, "%s the sandbox's commits in", label);
    append_paths(into, refs, "", refs->total - MIN(refs->total, refs->length));
    buffer_puts(into, "\n");
}

void changes_list_omissions(struct buffer *into, const struct changes_report *report)
{
    const struct reply_list *ignored = &report->ignored;
    if (report->unselected > 0)
        buffer_printf(into, "%" PRIu64 " changed %s outside the given paths.\n", report->unselected,
                      report->unselected == 1 ? "file is" : "files are");
    if (report->host_branch) {
        buffer_puts(into, "The user has switched to the branch ");
        append_printable_line(into, report->host_branch);
        buffer_puts(into, " since the project was copied.\n");
    }
    changes_list_other_refs(into, "Not included, as they are not checked out:", report);
    changes_list_by_reason(into, "Left out", &report->left_out);
    if (ignored->total == 0)
        return;
    buffer_puts(into, "Left out, as ignored on the host or as build output (paths can name that):");
    append_paths(into, ignored, "", ignored->total - MIN(ignored->total, ignored->length));
    buffer_puts(into, "\n");
}

void changes_describe_branch(struct buffer *into, const struct changes_report *report,
                             const char *host_path)
{
    buffer_printf(into,
                  "Made the branch %s in %s, at %.12s, with %" PRIu64 " new commit%s. No working "
                  "file has changed.",
                  report->branch, host_path, report->commit ?: "", report->commits,
                  report->commits == 1 ? "" : "s");
}

json_t *changes_to_json(const struct changes_report *report)
{
    json_t *changes = json_array();
    for (size_t i = 0; i < report->changes.length; i++) {
        struct change_entry change = reply_change(&report->changes, i);
        json_array_append_new(changes,
                              json_pack("{s:s, s:s, s:s*, s:s*}", "path", change.path, "status",
                                        change_status_names[change.status], "old_path",
                                        change.status == CHANGE_RENAMED ? change.old_path : NULL,
                                        "warning", change.warning));
    }
    return changes;
}

json_t *paths_to_json(const struct reply_list *list)
{
    json_t *items = json_array();
    for (size_t i = 0; i < list->length; i++) {
        struct path_entry entry = reply_path(list, i);
        json_array_append_new(
            items, json_pack("{s:s, s:s}", "path", entry.path, "reason", entry.reason ?: ""));
    }
    return items;
}
