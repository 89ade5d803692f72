/* `sandpit logs`: prints a sandbox's timeline. Only a heading starts in the first column, so
 * nothing that code prints can pass for one. */
#include <signal.h>
#include <stdio.h>

#include "audit/timeline.h"
#include "cli/commands/commands.h"
#include "cli/sandbox/target.h"
#include "os/fd.h"

#define PAGE_SIZE_BYTES (256 * KIB)
#define FOLLOW_EVERY_US 100000

static void append_lines(struct buffer *into, const char *prefix, const json_t *text)
{
    const char *line = json_string_value(text),
               *end = line ? line + json_string_length(text) : NULL;
    while (line && line < end) {
        const char *line_end = memchr(line, '\n', (size_t)(end - line)) ?: end;
        buffer_puts(into, prefix);
        append_printable(into, line, (size_t)(line_end - line));
        buffer_puts(into, "\n");
        line = line_end + 1;
    }
}

static void append_heading(struct buffer *into, const json_t *record, const char *remark)
{
    char when[32];
    time_t seconds = (time_t)(json_get_count(record, "time_ms", 0) / 1000);
    strftime(when, sizeof when, "%F %T", localtime(&seconds));
    auto_free char *line = xasprintf(
        "%s %s%s%s%s", when, json_get_string(record, "user", json_get_string(record, "tool", "")),
        json_object_get(record, "detail") ? " " : "", json_get_string(record, "detail", ""),
        remark);
    append_printable_line(into, line);
    buffer_puts(into, "\n");
}

/* A result that does not directly follow its call repeats the call's heading. */
static void append_record(struct buffer *into, const json_t *record, uint64_t previous)
{
    uint64_t begin = json_get_count(record, "begin", 0);
    if (begin == 0 || begin != previous)
        append_heading(into, record, begin ? " (its result)" : "");
    append_lines(into, "  > ", json_object_get(record, "code"));
    append_lines(into, "  > ", json_object_get(record, "content"));
    append_lines(into, "  < ", json_object_get(record, "stdin"));
    append_lines(into, "  - ", json_object_get(record, "old_text"));
    append_lines(into, "  + ", json_object_get(record, "new_text"));
    append_lines(into, "    ", json_object_get(record, "output"));
    size_t images = json_array_size(json_object_get(record, "images"));
    if (images > 0)
        buffer_printf(into, "    [%zu image%s, which `sandpit ui` shows]\n", images,
                      images == 1 ? "" : "s");
}

static void print_page(const struct timeline_page *page, bool as_json, uint64_t *previous)
{
    for (size_t i = 0; i < json_array_size(page->records); i++) {
        const json_t *record = json_array_get(page->records, i);
        auto_buffer struct buffer text = { 0 };
        if (as_json)
            json_dumpf(record, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        else
            append_record(&text, record, *previous);
        fputs(as_json ? "\n" : buffer_text(&text), stdout);
        *previous = json_get_count(record, "cursor", 0);
    }
    fflush(stdout);
}

int command_logs(const struct settings *settings)
{
    auto_target struct control_target target;
    struct error err;
    if (target_open(&target, settings, settings->operand, &err) < 0)
        return target_report_failure(&err);
    signal(SIGPIPE, SIG_DFL); /* exit quietly when piped into `head` */
    if (!timeline_exists(&target.store, target.id))
        log_line("No calls are kept for %s. A server keeps none under --audit connections.",
                 settings->operand);

    for (uint64_t cursor = 0, previous = 0;;) {
        struct timeline_page page =
            timeline_read_from(&target.store, target.id, TIMELINE_CALLS, cursor, PAGE_SIZE_BYTES);
        if (timeline_has_gap(cursor, page.start))
            log_line("Earlier calls have been dropped, to bound the log's size.");
        print_page(&page, settings->json, &previous);
        json_decref(page.records);
        if (page.end == cursor &&
            (!settings->query.follow || faccessat(target.store.sandboxes, target.id, F_OK, 0) < 0))
            return 0;
        if (page.end == cursor)
            usleep(FOLLOW_EVERY_US);
        cursor = page.end;
    }
}
