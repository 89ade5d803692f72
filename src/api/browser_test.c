#include "api/browser_test.h"

#include "api/core/operation_private.h"
#include "browser/steps.h"
#include "sandbox/ports/ports.h"

#define DEFAULT_TIMEOUT_MS 30000
#define DEFAULT_STEP_MS 5000

/* What each action requires. With `either`, the value may be given as the target instead. */
static const struct action {
    const char *name;
    bool target, value, either;
} actions[] = {
    { "goto", .either = true },           { "switch_tab", .either = true },
    { "click", .target = true },          { "double_click", .target = true },
    { "right_click", .target = true },    { "check", .target = true },
    { "uncheck", .target = true },        { "drag", .target = true, .value = true },
    { "scroll", .either = true },         { "fill", .target = true, .value = true },
    { "press", .value = true },           { "select", .target = true, .value = true },
    { "hover", .target = true },          { "upload", .target = true, .value = true },
    { "wait_for", .either = true },       { "expect_text", .value = true },
    { "expect_visible", .target = true }, { "expect_hidden", .target = true },
    { "expect_url", .either = true },     { "expect_js", .either = true },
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

static int check_steps(const struct browser_request *request, struct error *err)
{
    const json_t *steps = request->steps;
    size_t screenshots = 1;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        if (check_step(json_array_get(steps, i), i + 1, err) < 0)
            return -1;
        screenshots += streq(json_get_string(json_array_get(steps, i), "action", ""), "screenshot");
    }
    if (screenshots > SCREENSHOT_MAX_IMAGES)
        return fail(err, ERR_LIMIT,
                    "A test may have %d screenshot steps. Go on in another with keep_session.",
                    SCREENSHOT_MAX_IMAGES - 1);
    if (!request->url && !request->port && !request->keep_session &&
        !streq(json_get_string(json_array_get(steps, 0), "action", ""), "goto"))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Pass the port of a server in the sandbox, or a url.");
    return 0;
}

/* The browser runs in the sandbox, so an exposed URL becomes that of its port there. A bare path
 * names a file. */
static char *url_to_open(const struct browser_request *request, const struct sandbox *box)
{
    const char *url = request->url ?: "";
    int port = request->port;
    if (strstr(url, "://") || starts_with(url, "about:") || starts_with(url, "data:"))
        return port_url_inside(box, url) ?: xstrdup(url);
    if (starts_with(url, "localhost") || starts_with(url, "127.0.0.1"))
        return xasprintf("http://%s", url);
    if (port)
        return xasprintf("http://localhost:%d%s%s", port, url[0] == '/' ? "" : "/", url);
    return *url ? xasprintf("file://%s%s", url[0] == '/' ? "" : GUEST_WORKSPACE "/", url) : NULL;
}

struct test_call {
    struct operation *op;
    char *url; /* or NULL */
    size_t step_count;
    api_browser_cb *done;
    void *ctx;
};

static bool has_passed(const json_t *report, size_t step_count)
{
    const json_t *steps = json_object_get(report, "steps");
    size_t ok = 0;
    while (json_get_flag(json_array_get(steps, ok), "ok"))
        ok++;
    return ok == step_count && !json_get_string(report, "problem", NULL) &&
           json_get_count(report, "exceptions", 0) == 0;
}

/* Chromium contacts its maker's servers by itself, so only the page's own requests are reported. */
static void take_failures(struct operation *op, const char *url, const json_t *report,
                          struct network_failures *out)
{
    json_auto_t *urls = json_pack("[o]", json_from_text(url ?: ""));
    const json_t *failed = json_object_get(report, "failed_requests");
    for (size_t i = 0; i < json_array_size(failed); i++)
        json_array_append(urls, json_object_get(json_array_get(failed, i), "url"));
    api_take_browser_failures(op, urls, out);
}

static void on_tested(void *ctx, json_t *report, const struct error *err)
{
    auto_free struct test_call *call = ctx;
    auto_free char *url = call->url;
    operation_on_cancel(call->op, NULL, NULL);
    if (err) {
        call->done(call->ctx, NULL, err);
        return;
    }
    struct browser_result result = { .passed = has_passed(report, call->step_count),
                                     .report = report };
    call->op->outcome = result.passed ? "passed" : "failed";
    take_failures(call->op, url, report, &result.network_failures);
    call->done(call->ctx, &result, NULL);
    network_failures_clear(&result.network_failures);
}

static void on_progress(void *ctx, const char *line, size_t length)
{
    operation_progress(((struct test_call *)ctx)->op, line, length);
}

static void cancel(void *test)
{
    browser_test_cancel(test);
}

void api_browser_test(struct operation *op, const struct browser_request *request,
                      api_browser_cb *done, void *ctx)
{
    struct error err;
    if (check_steps(request, &err) < 0) {
        done(ctx, NULL, &err);
        return;
    }
    struct test_call *call = xmalloc(sizeof *call);
    *call = (struct test_call){ op, url_to_open(request, op->box), json_array_size(request->steps),
                                done, ctx };
    struct browser_test_spec spec = { .url = call->url,
                                      .stay = !request->url,
                                      .port = request->port,
                                      .steps = request->steps,
                                      .width = request->width,
                                      .height = request->height,
                                      .device = request->device,
                                      .full_page = request->full_page,
                                      .screenshot = request->screenshot,
                                      .keep_session = request->keep_session,
                                      .timeout_ms = request->timeout_ms ?: DEFAULT_TIMEOUT_MS,
                                      .step_ms = request->timeout_ms ?: DEFAULT_STEP_MS,
                                      .max_outline = request->max_outline,
                                      .progress = on_progress,
                                      .done = on_tested,
                                      .ctx = call };
    operation_on_cancel(op, cancel, browser_test_start(op->box, &spec));
}
