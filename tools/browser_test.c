#include "base/clock.h"
#include "browser/steps.h"
#include "sandbox/ports/ports.h"
#include "tools/format/browser_result.h"

#define DEFAULT_TIMEOUT_S 30
#define DEFAULT_STEP_MS 5000
#define MAX_OUTLINE 6000

/* What each action cannot do without. "Either" is for those that models fill in both ways. */
static const struct action {
    const char *name;
    bool target, value, either;
} actions[] = {
    { "goto", .either = true },
    { "click", .target = true },
    { "fill", .target = true, .value = true },
    { "press", .value = true },
    { "select", .target = true, .value = true },
    { "hover", .target = true },
    { "upload", .target = true, .value = true },
    { "wait_for", .either = true },
    { "expect_text", .value = true },
    { "expect_visible", .target = true },
    { "expect_hidden", .target = true },
    { "expect_url", .either = true },
    { "expect_js", .either = true },
    { "eval", .either = true },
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

/* The browser is inside: an exposed URL stands for its port there, and a bare path for a file. */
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
                              .done = browser_result_answer,
                              .ctx = call };
    task_on_cancel(call, cancel, test_start(box, &spec));
}
