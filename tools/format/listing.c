#include "tools/format/listing.h"

#include <inttypes.h>

#include "audit/audit_db.h"
#include "base/clock.h"
#include "base/text.h"
#include "store/project.h"
#include "tools/format/processes.h"

#define HEADING_SIZE 200
#define MAX_SANDBOXES_SHOWN 500 /* more only if they are running */

/* The body of the result. An item that does not fit is left out, and counted. */
struct page {
    struct buffer text;
    size_t budget, left_out;
};

static const struct {
    const char *field, *text;
} states[] = {
    [LISTED_RUNNING] = { "running", "running" },
    [LISTED_PAUSED] = { "paused", "paused" },
    [LISTED_STOPPED] = { "stopped", "stopped" },
    [LISTED_ENDED] = { "stopped", "ended (create_sandbox brings its files back)" },
    [LISTED_ELSEWHERE] = { "in_use_elsewhere", "in_use_elsewhere" },
};

static void page_add(struct page *page, const struct buffer *lines)
{
    if (page->text.length + lines->length <= page->budget || page->text.length == 0)
        buffer_append(&page->text, lines->data, lines->length);
    else
        page->left_out++;
}

static void show_heading(const struct listed_sandbox *box, struct buffer *lines)
{
    buffer_puts(lines, box->id);
    if (box->name)
        buffer_printf(lines, " (%s)", box->name);
    buffer_printf(lines, ": %s", states[box->state].text);
    if (box->files_expire) {
        auto_free char *left = duration_format(box->expires_in_ms / 1000);
        buffer_printf(lines, ", files expire in %s", left);
    }
    buffer_printf(lines, ", idle %.0f s%s\n", ms_to_seconds(box->idle_ms),
                  box->is_default ? ", the default" : "");
}

static void show_usage(const json_t *usage, struct buffer *lines)
{
    buffer_printf(lines,
                  "  used: %.0f s, CPU %.1f s, peak %.0f MB, calls %" PRIu64
                  ", network out %" PRIu64 " B",
                  json_get_number(usage, "wall_s", 0), json_get_number(usage, "cpu_s", 0),
                  json_get_number(usage, "peak_memory_mb", 0), json_get_count(usage, "calls", 0),
                  json_get_count(usage, "bytes_out", 0));
    if (json_get_number(usage, "cost", 0) > 0)
        buffer_printf(lines, ", cost %.4g", json_get_number(usage, "cost", 0));
    buffer_puts(lines, "\n");
}

static json_t *show_jobs(struct call *call, const struct listed_sandbox *box, struct buffer *lines)
{
    json_t *jobs = json_array();
    for (size_t i = 0; i < box->job_count; i++) {
        const struct listed_job *job = &box->jobs[i];
        const char *status = job->is_queued ? "queued" : "running";
        json_t *code = process_summarize_code(call, job->first_line);
        buffer_printf(lines, "  %s %s %s: %s\n", job->id, status, job->language,
                      json_string_value(code));
        json_array_append_new(jobs, json_pack("{s:s, s:s, s:s, s:b, s:o}", "process_id", job->id,
                                              "language", job->language, "status", status,
                                              "background", job->background, "code", code));
    }
    return jobs;
}

static void show_daemons(struct call *call, const struct process_list *daemons, json_t *entry,
                         struct buffer *lines)
{
    if (daemons->length > 0)
        buffer_puts(lines,
                    "  left running by finished calls (kill with the process_id ends them):\n");
    for (size_t i = 0; i < daemons->length; i++) {
        buffer_puts(lines, "    ");
        json_array_append_new(json_object_get(entry, "daemons"),
                              process_show(call, &daemons->items[i], lines));
        buffer_puts(lines, daemons->items[i].job ? "\n" : " (kill it in bash)\n");
    }
    if (daemons->total > daemons->length) {
        json_set_count(entry, "more_daemons", daemons->total - daemons->length);
        buffer_printf(lines, "    and %" PRIu64 " more\n", daemons->total - daemons->length);
    }
}

/* Adds the sandbox to the page, and returns its structured entry. */
static json_t *show_sandbox(struct call *call, const struct listed_sandbox *box, struct page *page)
{
    auto_buffer struct buffer lines = { 0 };
    show_heading(box, &lines);
    if (box->project->host_path)
        buffer_printf(&lines, "  project %s%s%s\n", box->project->host_path,
                      box->project->branch ? ", branch " : "", box->project->branch ?: "");
    if (json_object_size(box->labels) > 0) {
        buffer_puts(&lines, "  labels ");
        json_append_dump(&lines, box->labels);
        buffer_puts(&lines, "\n");
    }
    json_t *usage = usage_describe(&box->usage);
    show_usage(usage, &lines);
    json_t *entry =
        json_pack("{s:s, s:s?, s:s, s:s, s:o, s:o, s:[], s:[], s:o}", "sandbox_id", box->id, "name",
                  box->name, "backend", box->backend, "state", states[box->state].field, "idle_s",
                  json_seconds(box->idle_ms), "processes", show_jobs(call, box, &lines), "daemons",
                  "ports", "usage", usage);
    json_object_set_new(entry, "project", project_describe(box->project));
    json_object_set_new(entry, "labels", json_copy(box->labels) ?: json_object());
    if (box->files_expire)
        json_set_count(entry, "expires_in_s", box->expires_in_ms / 1000);
    if (box->daemons)
        show_daemons(call, box->daemons, entry, &lines);

    for (size_t i = 0; i < box->port_count; i++) {
        const struct listed_port *port = &box->ports[i];
        buffer_printf(&lines, "  port %u at %s\n", port->port, port->url);
        json_array_append_new(json_object_get(entry, "ports"),
                              json_pack("{s:i, s:s}", "port", port->port, "url", port->url));
    }
    page_add(page, &lines);
    return entry;
}

/* Snapshots are shown last, but have a claim on the budget before stopped sandboxes do. So this
 * adds their lines to the page, and then moves them to `lines`. */
static json_t *set_aside_snapshots(const struct list_result *result, struct page *page,
                                   struct buffer *lines)
{
    json_t *entries = json_array();
    size_t start = page->text.length;
    for (size_t i = 0; i < result->snapshot_count; i++) {
        const struct listed_snapshot *snapshot = &result->snapshots[i];
        json_t *entry = json_pack("{s:s, s:I, s:s*}", "name", snapshot->name, "bytes",
                                  (json_int_t)snapshot->bytes, "sandbox_id", snapshot->sandbox_id);
        if (snapshot->sandbox_id)
            json_set_count(entry, "created_at", snapshot->created_at);
        json_array_append_new(entries, entry);

        auto_buffer struct buffer line = { 0 };
        buffer_printf(&line, "Snapshot '%s' of %s, %" PRIu64 " bytes\n", snapshot->name,
                      snapshot->sandbox_id ?: "(it cannot be read)", snapshot->bytes);
        page_add(page, &line);
    }
    buffer_append(lines, buffer_text(&page->text) + start, page->text.length - start);
    buffer_truncate(&page->text, start);
    page->budget -= MIN(lines->length, page->budget);
    return entries;
}

void listing_answer(struct call *call, const struct list_result *result)
{
    struct page page = { .budget = call_budget(call, HEADING_SIZE) };
    json_t *sandboxes = json_array(), *expired = json_array();
    for (size_t i = 0; i < result->running_count; i++)
        json_array_append_new(sandboxes, show_sandbox(call, &result->sandboxes[i], &page));

    auto_buffer struct buffer snapshot_lines = { 0 };
    json_t *snapshots = set_aside_snapshots(result, &page, &snapshot_lines);
    for (size_t i = result->running_count; i < result->sandbox_count; i++) {
        const struct listed_sandbox *box = &result->sandboxes[i];
        if (i >= MAX_SANDBOXES_SHOWN)
            page.left_out++;
        else
            json_array_append_new(box->state == LISTED_ENDED ? expired : sandboxes,
                                  show_sandbox(call, box, &page));
    }
    json_object_update_new(call->structured, json_pack("{s:o, s:o, s:o}", "sandboxes", sandboxes,
                                                       "expired", expired, "snapshots", snapshots));

    auto_buffer struct buffer text = page.text;
    buffer_append(&text, snapshot_lines.data, snapshot_lines.length);
    if (page.left_out > 0)
        call_note(call, "%zu that were used less recently are not shown.", page.left_out);
    if (text.length == 0)
        result_succeed(call, NULL, "There are no sandboxes. create_sandbox makes one.");
    else
        result_succeed(call, &text, "Sandboxes: %zu running. A call starts a stopped one.",
                       result->running_count);
}
