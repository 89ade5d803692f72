#include "tools/format/browser_result.h"

#include <inttypes.h>

#include "base/text.h"
#include "browser/observe.h"
#include "redact/redaction.h"
#include "tools/format/network.h"

static size_t show_steps(const struct call *call, json_t *results, struct buffer *text)
{
    json_t *steps = json_object_get(call->args, "steps"), *result;
    size_t passed = 0, i;
    json_array_foreach (results, i, result) {
        const json_t *step = json_array_get(steps, i);
        const char *message = json_get_string(result, "message", "");
        bool ok = json_get_flag(result, "ok");
        passed += ok;
        const char *action = json_get_string(step, "action", "");
        const char *value = json_get_string(step, "value", "");
        buffer_printf(text, "%zu. %s %s %.80s", i + 1, ok ? "ok" : "FAILED", action,
                      json_get_string(step, "target", value));
        if (ok && streq(action, "expect_text") && json_object_get(step, "target"))
            buffer_printf(text, " has %.80s", value);
        if (streq(action, "drag"))
            buffer_printf(text, " onto %.80s", value);
        buffer_printf(text, "%s%s\n", *message ? ": " : "", message);
    }
    return passed;
}

static json_t *show_errors(const json_t *report, struct buffer *text)
{
    json_t *lines = json_array(), *error;
    size_t i;
    json_array_foreach (json_object_get(report, "errors"), i, error) {
        const char *stack = json_get_string(error, "stack", ""),
                   *place = json_get_string(error, "place", "");
        stack += strspn(stack, " ");
        auto_free char *where = *place ? xasprintf(" at %s", place)
                                       : xasprintf(" %.*s", (int)strcspn(stack, "\n"), stack);
        auto_free char *line =
            xasprintf("%s%s", json_get_string(error, "text", ""), where[1] ? where : "");
        json_array_append_new(lines, json_from_text(line));
        buffer_printf(text, "%s%s\n",
                      json_get_flag(error, "uncaught") ? "" : "Console error: ", line);
    }
    return lines;
}

static void show_console(const json_t *report, struct buffer *text)
{
    json_t *lines = json_object_get(report, "console"), *line;
    uint64_t count = json_get_count(report, "console_lines", 0);
    size_t i;
    if (count > json_array_size(lines))
        buffer_printf(text, "Console: (%" PRIu64 " earlier lines are left out)\n",
                      count - json_array_size(lines));
    json_array_foreach (lines, i, line)
        buffer_printf(text, "Console: %s\n", json_string_value(line));
}

/* If the test has passed, what was blocked did not matter, such as a font or a tracker. It is then
 * left out here, and of the count if nothing else on other hosts has failed. */
static void show_failed_requests(const struct browser_result *result, struct buffer *text)
{
    json_t *report = result->report, *item;
    size_t i, omitted = 0, external = 0;
    json_array_foreach (json_object_get(report, "failed_requests"), i, item) {
        const char *url = json_get_string(item, "url", "");
        const struct egress_failure *failure =
            network_failures_find(&result->network_failures, url);
        external += browser_url_is_external(url);
        if (result->passed && failure && failure->is_blocked)
            omitted++;
        else
            buffer_printf(
                text, "Failed request: %s %s: %s%.0d\n", json_get_string(item, "method", ""), url,
                json_get_string(item, "error", ""), (int)json_get_count(item, "status", 0));
    }
    if (omitted > 0 && omitted == external)
        omitted = json_get_count(report, "external_failures", 0);
    json_set_count(report, "failures", json_get_count(report, "failures", 0) - omitted);
}

static void show_page(const json_t *report, struct buffer *text)
{
    json_t *item;
    size_t i;
    json_array_foreach (json_object_get(report, "pending_requests"), i, item)
        buffer_printf(text, "No answer yet: %s\n", json_string_value(item));
    json_array_foreach (json_object_get(report, "dialogs"), i, item)
        buffer_printf(text, "Accepted %s: %s\n", json_get_string(item, "type", ""),
                      json_get_string(item, "message", ""));
    json_array_foreach (json_object_get(report, "popups"), i, item)
        buffer_printf(text, "Opened a new tab: %s\n", json_string_value(item));
    json_array_foreach (json_object_get(report, "downloads"), i, item)
        buffer_printf(text, "Downloaded %s\n", json_get_string(item, "path", ""));
    if (json_object_get(report, "outline"))
        buffer_printf(text, "Page \"%s\" at %s:\n%s", json_get_string(report, "title", ""),
                      json_get_string(report, "url", ""),
                      *json_get_string(report, "outline", "")
                          ? json_get_string(report, "outline", "")
                          : "(blank)");
}

static void append_count(struct buffer *line, const json_t *report, const char *key,
                         const char *noun)
{
    uint64_t count = json_get_count(report, key, 0);
    buffer_printf(line, ", %" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

void browser_result_answer(struct call *call, const struct browser_result *result)
{
    json_t *report = result->report;
    call->images = json_incref(json_object_get(report, "images"));
    json_object_del(report, "images");
    redact_members(call_redactor(call), report, SEARCH_CUT, result_of(call)->masks);
    auto_buffer struct buffer text = { 0 }, counts = { 0 };
    const char *problem = json_get_string(report, "problem", NULL);
    size_t total = json_array_size(json_object_get(call->args, "steps"));
    size_t done = show_steps(call, json_object_get(report, "steps"), &text);
    bool passed = result->passed;
    json_object_update_new(call->structured,
                           json_pack("{s:b, s:O, s:s, s:s, s:s, s:o, s:O, s:O, s:s*}", "passed",
                                     passed, "steps", json_object_get(report, "steps"), "title",
                                     json_get_string(report, "title", ""), "url",
                                     json_get_string(report, "url", ""), "outline",
                                     json_get_string(report, "outline", ""), "console_errors",
                                     show_errors(report, &text), "failed_requests",
                                     json_object_get(report, "failed_requests"), "dialogs",
                                     json_object_get(report, "dialogs"), "message", problem));
    json_object_set(call->structured, "console", json_object_get(report, "console"));
    json_object_set(call->structured, "downloads", json_object_get(report, "downloads"));
    show_console(report, &text);
    show_failed_requests(result, &text);
    show_page(report, &text);

    if (problem)
        call_note(call, "%s", problem);
    if (json_object_get(report, "screenshot_note"))
        call_note(call, "%s", json_get_string(report, "screenshot_note", ""));
    buffer_end_line(&text);
    network_report_failures(call, &result->network_failures, passed ? &text : &call->notes);
    if (call_flag(call, "keep_session") && json_get_flag(report, "fresh"))
        call_note(call,
                  "This test started clean: there was no earlier page, or it had hung or crashed.");
    append_count(&counts, report, "exceptions", "uncaught exception");
    append_count(&counts, report, "console_errors", "console error");
    append_count(&counts, report, "failures", "failed request");
    result_succeed(call, &text, "%s: %zu of %zu steps ok%s", passed ? "passed" : "failed", done,
                   total, counts.data);
}
