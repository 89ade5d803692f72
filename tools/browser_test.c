#include <inttypes.h>

#include "base/clock.h"
#include "browser/test.h"
#include "net/http.h"
#include "sandbox/ports.h"
#include "tools/network.h"

#define DEFAULT_TIMEOUT_S 30
#define DEFAULT_STEP_MS 5000
#define MAX_OUTLINE 6000

/* What each action cannot do without. "Either" is for those that models fill in both ways. */
static const struct action {
    const char *name;
    bool target, value, either;
} actions[] = {
    { "goto", .either = true },          { "click", .target = true },
    { "fill", true, true, false },       { "press", .value = true },
    { "select", true, true, false },     { "hover", .target = true },
    { "upload", true, true, false },     { "wait_for", .either = true },
    { "expect_text", .value = true },    { "expect_visible", .target = true },
    { "expect_hidden", .target = true }, { "expect_url", .either = true },
    { "expect_js", .either = true },     { "eval", .either = true },
};

static int check_step(const json_t *step, size_t number, struct error *err)
{
    const char *name = json_get_string(step, "action", "");
    bool has_target = json_object_get(step, "target"), has_value = json_object_get(step, "value");
    for (const struct action *action = actions; action < actions + ARRAY_LEN(actions); action++) {
        if (!streq(action->name, name))
            continue;
        if (action->target && !has_target)
            return fail(err, ERR_INVALID_ARGUMENT,
                        "Step %zu (%s) needs a target, such as text=Save.", number, name);
        if (!has_value && (action->value || (action->either && !has_target)))
            return fail(err, ERR_INVALID_ARGUMENT, "Step %zu (%s) needs a value.", number, name);
    }
    return 0;
}

static int check_steps(const struct call *call, struct error *err)
{
    json_t *steps = json_object_get(call->args, "steps");
    size_t pictures = 1;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        if (check_step(json_array_get(steps, i), i + 1, err) < 0)
            return -1;
        pictures += streq(json_get_string(json_array_get(steps, i), "action", ""), "screenshot");
    }
    if (pictures > TEST_MAX_IMAGES)
        return fail(err, ERR_LIMIT,
                    "A test may have %d screenshot steps. Go on in another with keep_session.",
                    TEST_MAX_IMAGES - 1);
    if (!json_object_get(call->args, "url") && !json_object_get(call->args, "port") &&
        !json_get_flag(call->args, "keep_session") &&
        !streq(json_get_string(json_array_get(steps, 0), "action", ""), "goto"))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Pass the port of a server in the sandbox, or a url.");
    return 0;
}

/* The browser is inside, so an exposed URL stands for its port there, and a bare path for a file.
 */
static char *url_to_open(const struct call *call, const struct sandbox *box)
{
    const char *url = json_get_string(call->args, "url", "");
    int port = (int)json_get_count(call->args, "port", 0);
    if (strstr(url, "://") || starts_with(url, "about:") || starts_with(url, "data:"))
        return port_url_inside(box, url) ?: xstrdup(url);
    if (starts_with(url, "localhost") || starts_with(url, "127.0.0.1"))
        return xasprintf("http://%s", url);
    if (port)
        return xasprintf("http://localhost:%d%s%s", port, url[0] == '/' ? "" : "/", url);
    return *url ? xasprintf("file://%s%s", url[0] == '/' ? "" : GUEST_WORKSPACE "/", url) : NULL;
}

static size_t show_steps(const struct call *call, json_t *results, struct buffer *text)
{
    json_t *steps = json_object_get(call->args, "steps"), *result;
    size_t passed = 0, i;
    json_array_foreach (results, i, result) {
        const json_t *step = json_array_get(steps, i);
        const char *message = json_get_string(result, "message", "");
        bool ok = json_get_flag(result, "ok");
        passed += ok;
        buffer_printf(text, "%zu. %s %s %.80s%s%s\n", i + 1, ok ? "ok" : "FAILED",
                      json_get_string(step, "action", ""),
                      json_get_string(step, "target", json_get_string(step, "value", "")),
                      *message ? ": " : "", message);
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

static void show_the_rest(const json_t *report, struct buffer *text)
{
    json_t *item;
    size_t i;
    json_array_foreach (json_object_get(report, "failed_requests"), i, item)
        buffer_printf(text, "Failed request: %s %s: %s%.0d\n", json_get_string(item, "method", ""),
                      json_get_string(item, "url", ""), json_get_string(item, "error", ""),
                      (int)json_get_count(item, "status", 0));
    json_array_foreach (json_object_get(report, "dialogs"), i, item)
        buffer_printf(text, "Accepted %s: %s\n", json_get_string(item, "type", ""),
                      json_get_string(item, "message", ""));
    json_array_foreach (json_object_get(report, "popups"), i, item)
        buffer_printf(text, "Opened a new tab, which is not followed: %s\n",
                      json_string_value(item));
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

/* Chromium calls home by itself, so only hosts that the page asked for are of interest. */
static void note_blocked_hosts(struct call *call, const json_t *report)
{
    json_auto_t *all = egress_take_incidents(task_of(call)->box, EGRESS_BROWSER);
    json_auto_t *urls = json_pack("[s]", json_get_string(call->args, "url", ""));
    const json_t *failed = json_object_get(report, "failed_requests");
    for (size_t i = 0; i < json_array_size(failed); i++)
        json_array_append(urls, json_object_get(json_array_get(failed, i), "url"));

    json_t *incidents = json_object();
    for (size_t i = 0; i < json_array_size(urls); i++) {
        struct http_url url;
        if (!http_parse_url(json_string_value(json_array_get(urls, i)) ?: "", &url))
            continue;
        auto_free char *host = endpoint_as_rule(&url.endpoint);
        json_object_set(incidents, host, json_object_get(all, host));
    }
    network_note_incidents(call, incidents);
}

static void on_done(void *ctx, json_t *report, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        call_fail(call, err);
        return;
    }
    call->images = json_incref(json_object_get(report, "images"));
    json_object_del(report, "images");
    redact_members(redactor_of(call), report, SEARCH_CUT, task_of(call)->masks);
    auto_buffer struct buffer text = { 0 }, counts = { 0 };
    const char *trouble = json_get_string(report, "trouble", NULL);
    size_t total = json_array_size(json_object_get(call->args, "steps"));
    size_t done = show_steps(call, json_object_get(report, "steps"), &text);
    bool passed = done == total && !trouble && json_get_count(report, "exceptions", 0) == 0;
    json_object_update_new(call->facts,
                           json_pack("{s:b, s:O, s:s, s:s, s:s, s:o, s:O, s:O, s:s*}", "passed",
                                     passed, "steps", json_object_get(report, "steps"), "title",
                                     json_get_string(report, "title", ""), "url",
                                     json_get_string(report, "url", ""), "outline",
                                     json_get_string(report, "outline", ""), "console_errors",
                                     show_errors(report, &text), "failed_requests",
                                     json_object_get(report, "failed_requests"), "dialogs",
                                     json_object_get(report, "dialogs"), "message", trouble));
    show_the_rest(report, &text);

    if (trouble)
        call_note(call, "%s", trouble);
    note_blocked_hosts(call, report);
    if (json_get_flag(call->args, "keep_session") && json_get_flag(report, "fresh"))
        call_note(call,
                  "This test started clean: there was no earlier page, or it had hung or crashed.");
    append_count(&counts, report, "exceptions", "uncaught exception");
    append_count(&counts, report, "console_errors", "console error");
    append_count(&counts, report, "failures", "failed request");
    call_succeed(call, &text, "%s: %zu of %zu steps ok%s", passed ? "passed" : "failed", done,
                 total, counts.data);
}

static void cancel(void *test)
{
    test_cancel(test);
}

void tool_browser_test(struct call *call, struct sandbox *box)
{
    struct error err;
    if (check_steps(call, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    auto_free char *url = url_to_open(call, box);
    json_t *viewport = json_object_get(call->args, "viewport");
    uint64_t timeout_ms =
        seconds_to_ms(json_get_number(call->args, "timeout_s", DEFAULT_TIMEOUT_S));
    bool stay = !json_object_get(call->args, "url");
    if (url) /* the call outlives the test */
        json_set_string(call->args, "url", url);

    struct test_spec spec = { .url = json_get_string(call->args, "url", NULL),
                              .stay = stay,
                              .port = (int)json_get_count(call->args, "port", 0),
                              .steps = json_object_get(call->args, "steps"),
                              .width = (int)json_get_count(viewport, "width", 0),
                              .height = (int)json_get_count(viewport, "height", 0),
                              .screenshot = json_get_flag(call->args, "screenshot"),
                              .keep_session = json_get_flag(call->args, "keep_session"),
                              .timeout_ms = timeout_ms,
                              .step_ms = json_object_get(call->args, "timeout_s") ? timeout_ms
                                                                                  : DEFAULT_STEP_MS,
                              .outline_room = MIN(call_room(call, 0) / 4, MAX_OUTLINE),
                              .progress = task_progress,
                              .done = on_done,
                              .ctx = call };
    task_on_cancel(call, cancel, test_start(box, &spec));
}
