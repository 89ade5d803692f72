/* A test waits for its turn, opens its URL, runs each step, and then builds the report. page.js
 * runs in the page, where it finds targets and judges steps. This file keeps the order and the
 * deadlines, and sends the input events that page.js asks for.
 *
 * The test is always in one phase:
 *
 *   a step:      attempt -> await_load (if it sent input), or evaluate, or take_screenshot
 *   the report:  await_quiet -> take_screenshot -> describe_page
 *
 * A phase has at most one DevTools command or one `pause` outstanding, and a retry repeats the
 * phase. The `deadline` timer catches a browser or a page that does not answer at all. Every path
 * ends in finish(), which ends the turn. `done` runs later, once both timers are closed. */
#include "browser/steps.h"

#include "base/base64.h"
#include "base/utf8.h"
#include "browser/browser.h"
#include "os/embedded.h"
#include "wire/picture_format.h"

#define START_MS 40000
/* page.js tries a step for this long before it is asked again. */
#define SLICE_MS 400
/* Past its deadline, a step that has not answered at all is taken to have hung the page. */
#define HUNG_MS 4000
#define REPORT_MS 10000
#define RETRY_MS 25
/* After the last step, requests under way get this long to finish or fail. */
#define QUIET_MS 1000
/* Unless the last step was a check, the page's timers first get this long to fire. */
#define TIMER_GRACE_MS 150
#define MAX_MESSAGE 2200
#define MAX_COMMANDS 256

typedef void phase_fn(struct browser_test *test);

struct browser_test {
    struct browser_test_spec spec;
    struct browser_turn turn;
    struct page *page; /* NULL before its turn */
    json_t *report;
    struct error err;

    json_t *opening; /* the step that opens the spec's URL, until it is done */
    json_t *step;    /* NULL once the steps are over */
    size_t next_step, images_left, image_budget;
    size_t quality; /* an index into jpeg_qualities; 0 is PNG */
    uint64_t end_ms, step_end_ms;
    uint64_t slowness; /* multiplies the built-in timeouts, for a slow backend */

    phase_fn *phase; /* what a retry repeats */
    uv_timer_t deadline, pause;
};

static phase_fn attempt, await_load, next_step, describe_page, take_screenshot;

static uint64_t now_ms(const struct browser_test *test)
{
    return uv_now(test->deadline.loop);
}

static const char *action_of(const struct browser_test *test)
{
    return json_get_string(test->step, "action", "");
}

static void on_all_closed(uv_handle_t *handle)
{
    auto_free struct browser_test *test =
        container_of((uv_timer_t *)handle, struct browser_test, pause);
    test->spec.done(test->spec.ctx, test->report, test->err.code ? &test->err : NULL);
    json_decref(test->report);
    json_decref(test->opening);
}

static void on_deadline_closed(uv_handle_t *handle)
{
    uv_close(
        (uv_handle_t *)&container_of((uv_timer_t *)handle, struct browser_test, deadline)->pause,
        on_all_closed);
}

static void stop_waiting(struct browser_test *test)
{
    uv_timer_stop(&test->pause);
    if (test->turn.browser && test->page)
        page_forget(test->page, test);
}

static void finish(struct browser_test *test, const struct error *err)
{
    if (uv_is_closing((uv_handle_t *)&test->deadline))
        return;
    if (err)
        test->err = *err;
    stop_waiting(test);
    if (test->turn.browser && test->page)
        observations_reset(&test->page->observed);
    browser_end_turn(&test->turn);
    uv_close((uv_handle_t *)&test->deadline, on_deadline_closed);
}

void browser_test_cancel(struct browser_test *test)
{
    if (test->turn.browser && test->page)
        test->page->broken = true; /* a hung page may be why the client cancelled */
    finish(test, &error_cancelled);
}

static void on_pause_over(uv_timer_t *timer)
{
    struct browser_test *test = container_of(timer, struct browser_test, pause);
    test->phase(test);
}

static void go_to(struct browser_test *test, phase_fn *phase, uint64_t after_ms)
{
    test->phase = phase;
    if (after_ms > 0)
        uv_timer_start(&test->pause, on_pause_over, after_ms, 0);
    else
        phase(test);
}

/* Calls page.js, on the object with this id if there is one. Takes the request's reference. */
static void ask_page(struct browser_test *test, const char *object, json_t *request,
                     devtools_cb *done)
{
    const char *source = embedded_get("page.js")->data;
    uint64_t left = MAX(test->step_end_ms, now_ms(test)) - now_ms(test);
    bool by_value = !streq(json_get_string(request, "op", ""), "upload_target");
    json_object_update_new(request, json_pack("{s:O*, s:s*, s:i, s:b}", "step", test->step, "base",
                                              test->spec.url, "slice_ms", (int)MIN(left, SLICE_MS),
                                              "last", left == 0));
    json_t *params = json_pack("{s:b, s:b, s:b}", "awaitPromise", true, "returnByValue", by_value,
                               "silent", true);
    if (object) {
        json_object_update_new(params, json_pack("{s:s, s:s, s:[{s:o}]}", "objectId", object,
                                                 "functionDeclaration", source, "arguments",
                                                 "value", request));
    } else {
        auto_buffer struct buffer call = { 0 };
        buffer_printf(&call, "%s(", source);
        json_append_dump(&call, request);
        buffer_puts(&call, ")");
        json_set_string(params, "expression", call.data);
        json_decref(request);
    }
    page_send(test->page, object ? "Runtime.callFunctionOn" : "Runtime.evaluate", params, done,
              test);
}

/* What an evaluation threw, or NULL. */
static const char *thrown_by(const json_t *result)
{
    const json_t *details = json_object_get(result, "exceptionDetails");
    return json_get_string(json_object_get(details, "exception"), "description",
                           json_get_string(details, "text", NULL));
}

static json_t *value_of(const json_t *result)
{
    return json_object_get(json_object_get(result, "result"), "value");
}

/* The report */

static void collect(struct browser_test *test)
{
    const struct observations *observed = &test->page->observed;
    json_object_set_new(test->report, "popups", json_copy(observed->popups));
    json_object_set_new(test->report, "errors", json_deep_copy(observed->errors));
    json_object_set_new(test->report, "failed_requests", json_copy(observed->failed_requests));
    json_object_set_new(test->report, "dialogs", json_copy(observed->dialogs));
    json_set_count(test->report, "exceptions", observed->exceptions);
    json_set_count(test->report, "console_errors", observed->console_errors);
    json_set_count(test->report, "failures", observed->failures);
}

static void note_problem(struct browser_test *test, const char *problem)
{
    if (!json_object_get(test->report, "problem"))
        json_set_string(test->report, "problem", problem);
}

static void on_report_timeout(uv_timer_t *timer)
{
    struct browser_test *test = container_of(timer, struct browser_test, deadline);
    test->page->broken = true;
    note_problem(test, "The page stopped responding, so it could not be described. A script may be "
                       "in an endless loop.");
    collect(test);
    finish(test, NULL);
}

static void on_described(void *ctx, json_t *result, const char *error)
{
    static const char *const texts[] = { "title", "url", "outline" };
    struct browser_test *test = ctx;
    if (error) { /* the page was navigating, or the script was interrupted */
        go_to(test, describe_page, RETRY_MS);
        return;
    }
    const json_t *page = value_of(result), *errors = json_object_get(test->report, "errors");
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        const char *text = json_get_string(page, texts[i], "");
        size_t max_length = streq(texts[i], "outline") ? 2 * test->spec.max_outline : MAX_MESSAGE;
        json_object_set_new(test->report, texts[i],
                            json_from_bytes(text, utf8_fit_start(text, strlen(text), max_length)));
    }
    for (size_t i = 0; i < json_array_size(errors); i++) {
        const char *place =
            json_string_value(json_array_get(json_object_get(page, "places"), i)) ?: "";
        json_set_string(json_array_get(errors, i), "place",
                        strlen(place) < MAX_MESSAGE ? place : "");
    }
    finish(test, NULL);
}

static void describe_page(struct browser_test *test)
{
    collect(test);
    ask_page(test, NULL,
             json_pack("{s:s, s:I, s:O}", "op", "report", "max_length",
                       (json_int_t)test->spec.max_outline, "errors",
                       json_object_get(test->report, "errors")),
             on_described);
}

static void await_quiet(struct browser_test *test)
{
    bool busy =
        json_object_size(test->page->observed.in_flight) > 0 && now_ms(test) < test->step_end_ms;
    if (busy)
        go_to(test, await_quiet, 5);
    else
        go_to(test, test->spec.screenshot ? take_screenshot : describe_page, 0);
}

static void end_steps(struct browser_test *test, uint64_t quiet_ms)
{
    bool awaits_timers = quiet_ms > 0 && !starts_with(action_of(test), "expect");
    test->step = NULL;
    test->images_left = 1;
    test->step_end_ms = now_ms(test) + quiet_ms;
    uv_timer_start(&test->deadline, on_report_timeout, REPORT_MS * test->slowness, 0);
    go_to(test, await_quiet, awaits_timers ? TIMER_GRACE_MS : 0);
}

/* Steps */

static void record_step(struct browser_test *test, bool ok, const char *message)
{
    json_t *text = json_from_bytes(message, utf8_fit_start(message, strlen(message), MAX_MESSAGE));
    stop_waiting(test);
    if (test->step != test->opening)
        json_array_append_new(json_object_get(test->report, "steps"),
                              json_pack("{s:b, s:O}", "ok", ok, "message", text));
    else if (!ok || (*message && json_array_size(test->spec.steps) == 0))
        note_problem(test, json_string_value(text));
    json_decref(text);
}

static void end_step(struct browser_test *test, bool ok, const char *message)
{
    record_step(test, ok, message);
    if (ok)
        next_step(test);
    else
        end_steps(test, 0);
}

/* The last try starts after the deadline, and is the one that lists candidates. */
static void retry(struct browser_test *test, const char *why, bool was_last)
{
    if (was_last)
        end_step(test, false, why);
    else
        go_to(test, test->phase, RETRY_MS);
}

static void on_step_hung(uv_timer_t *timer)
{
    struct browser_test *test = container_of(timer, struct browser_test, deadline);
    test->page->broken = true;
    page_send(test->page, "Page.stopLoading", NULL, NULL, NULL);
    page_send(test->page, "Runtime.terminateExecution", NULL, NULL, NULL);
    end_step(
        test, false,
        "Timed out: the page did not finish loading, or did not respond. Its server may not be "
        "answering, or a script may be in an endless loop. If it is only slow, raise timeout_s.");
}

static void set_step_deadline(struct browser_test *test, uint64_t due_ms)
{
    test->step_end_ms = due_ms;
    uv_timer_start(&test->deadline, on_step_hung,
                   MAX(due_ms, now_ms(test)) - now_ms(test) + HUNG_MS * test->slowness, 0);
}

/* Returns page.js's answer if the step goes on. Otherwise it retries or ends the step. */
static json_t *check_outcome(struct browser_test *test, json_t *result, const char *error)
{
    json_t *outcome = value_of(result);
    const char *again = error ?: thrown_by(result) ?: json_get_string(outcome, "retry", NULL);
    if (again)
        retry(test, again,
              now_ms(test) >= test->step_end_ms &&
                  (error || !outcome || json_get_flag(outcome, "last")));
    else if (!json_get_string(outcome, "ok", NULL))
        end_step(test, false, json_get_string(outcome, "fail", "The page gave no usable answer."));
    else
        return outcome;
    return NULL;
}

static void on_judged(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    const char *fault = error ?: thrown_by(result);
    /* An eval is not tried again, as its code must not run twice. */
    if (streq(action_of(test), "eval") && test->phase != await_load && fault) {
        bool navigated = error && (strstr(error, "navigated") || strstr(error, "context"));
        end_step(test, navigated, navigated ? "(the page navigated)" : fault);
        return;
    }
    json_t *outcome = check_outcome(test, result, error);
    if (outcome)
        end_step(test, true, json_get_string(outcome, "ok", ""));
}

static void await_load(struct browser_test *test)
{
    ask_page(test, NULL, json_pack("{s:s}", "op", "await_load"), on_judged);
}

static const char *hint_for(const char *net_error)
{
    if (strstr(net_error, "REFUSED"))
        return " Nothing listens there; start the server with run_code and background: true.";
    if (strstr(net_error, "NAME") || strstr(net_error, "ADDRESS") || strstr(net_error, "INTERNET"))
        return " Only the sandbox's own pages can be opened.";
    return "";
}

static void on_input_sent(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    const char *refusal = json_get_string(result, "errorText", "");
    if (*refusal && !streq(refusal, "net::ERR_HTTP_RESPONSE_CODE_FAILURE")) {
        auto_free char *message =
            xasprintf("The page did not load: %.100s.%s", refusal, hint_for(refusal));
        end_step(test, false, message);
    } else if (error && (streq(action_of(test), "goto") || streq(action_of(test), "upload"))) {
        end_step(test, false, error);
    } else {
        set_step_deadline(test, test->end_ms); /* the input may have opened a slow page */
        go_to(test, await_load, 0);
    }
}

static void on_upload_target(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    const char *path = json_get_string(test->step, "value", "");
    auto_free char *absolute = xasprintf("%s%s", path[0] == '/' ? "" : GUEST_WORKSPACE "/", path);
    page_send(test->page, "DOM.setFileInputFiles",
              json_pack("{s:s, s:[s]}", "objectId",
                        json_get_string(json_object_get(result, "result"), "objectId", ""), "files",
                        absolute),
              on_input_sent, test);
}

static void on_attempted(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    json_t *outcome = check_outcome(test, result, error),
           *commands = json_object_get(outcome, "commands");
    size_t count = MIN(json_array_size(commands), MAX_COMMANDS);
    for (size_t i = 0; i < count; i++) {
        json_t *command = json_array_get(commands, i);
        page_send(test->page, json_string_value(json_array_get(command, 0)) ?: "",
                  json_incref(json_array_get(command, 1)), i + 1 == count ? on_input_sent : NULL,
                  test);
    }
    if (json_get_flag(outcome, "upload"))
        ask_page(test, NULL, json_pack("{s:s}", "op", "upload_target"), on_upload_target);
    else if (outcome && count == 0)
        end_step(test, true, "");
}

static void attempt(struct browser_test *test)
{
    ask_page(test, NULL, json_pack("{s:s}", "op", "attempt"), on_attempted);
}

static void on_evaluated(void *ctx, json_t *result, const char *error)
{
    json_t *remote = json_object_get(result, "result");
    if (error || thrown_by(result))
        on_judged(ctx, result, error);
    else
        ask_page(ctx, json_get_string(remote, "objectId", NULL),
                 json_pack("{s:s, s:O?}", "op", "judge", "remote", remote), on_judged);
}

/* Evaluates as the DevTools console does, so the page's content security policy does not apply. */
static void evaluate(struct browser_test *test)
{
    const char *code =
        json_get_string(test->step, "value", json_get_string(test->step, "target", ""));
    page_send(test->page, "Runtime.evaluate",
              json_pack("{s:s, s:b, s:b, s:b}", "expression", code, "replMode", true,
                        "awaitPromise", true, "userGesture", true),
              on_evaluated, test);
}

/* Screenshots. Each is a PNG if that fits its share of the budget, or else a JPEG that does. */

static const int jpeg_qualities[] = { 0, 70, 30, 5 };

static bool add_image(struct browser_test *test, const char *data)
{
    const char *magic = test->quality ? "\xff\xd8\xff" : "\x89PNG";
    size_t share = test->image_budget / MAX(test->images_left, 1);
    auto_buffer struct buffer bytes = { 0 };
    if (strlen(data) / 4 * 3 > share || !base64_decode(&bytes, data, strlen(data)) ||
        !starts_with(buffer_text(&bytes), magic))
        return false;
    json_array_append_new(json_object_get(test->report, "images"),
                          json_pack("{s:o, s:s}", "data", json_base64(bytes.data, bytes.length),
                                    "mimeType", test->quality ? "image/jpeg" : "image/png"));
    test->image_budget -= MIN(bytes.length, test->image_budget);
    return true;
}

static void on_screenshot(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    bool added = add_image(test, json_get_string(result, "data", ""));
    if (!added && ++test->quality < ARRAY_LEN(jpeg_qualities)) {
        take_screenshot(test);
        return;
    }
    test->quality = 0;
    test->images_left--;
    if (test->step)
        end_step(test, true, added ? "" : "No picture could be taken that is small enough.");
    else
        go_to(test, describe_page, 0);
}

static void take_screenshot(struct browser_test *test)
{
    json_t *params =
        json_pack("{s:s, s:b}", "format", test->quality ? "jpeg" : "png", "optimizeForSpeed", true);
    if (test->quality)
        json_set_count(params, "quality", (uint64_t)jpeg_qualities[test->quality]);
    page_send(test->page, "Page.bringToFront", NULL, NULL, NULL); /* a pop-up may have covered it */
    page_send(test->page, "Page.captureScreenshot", params, on_screenshot, test);
}

static void begin_step(struct browser_test *test, json_t *step)
{
    test->step = step;
    const char *action = action_of(test);
    bool has_no_step_limit =
        streq(action, "goto") || streq(action, "wait_for") || streq(action, "eval");
    set_step_deadline(test, has_no_step_limit
                                ? test->end_ms
                                : MIN(test->end_ms, now_ms(test) + test->spec.step_ms));

    auto_free char *line = xasprintf("%s %.100s", action, json_get_string(step, "target", ""));
    test->spec.progress(test->spec.ctx, line, strlen(line));
    if (streq(action, "screenshot"))
        go_to(test, take_screenshot, 0);
    else
        go_to(test, streq(action, "eval") || streq(action, "expect_js") ? evaluate : attempt, 0);
}

static void next_step(struct browser_test *test)
{
    json_t *step = json_array_get(test->spec.steps, test->next_step++);
    if (step)
        begin_step(test, step);
    else
        end_steps(test, QUIET_MS);
}

/* The test's turn in the browser */

static void on_begin(struct browser_turn *turn, struct page *page, bool kept)
{
    struct browser_test *test = container_of(turn, struct browser_test, turn);
    test->page = page;
    test->end_ms = now_ms(test) + test->spec.timeout_ms;
    json_set_flag(test->report, "fresh", !kept);
    if (!kept && !test->spec.url && json_array_size(test->spec.steps) == 0) {
        finish(test,
               &(struct error){ ERR_INVALID_ARGUMENT,
                                "There is no earlier page to go on with. Pass url or port." });
        return;
    }
    if (!kept || test->spec.width)
        page_send(page, "Emulation.setDeviceMetricsOverride",
                  json_pack("{s:i, s:i, s:i, s:b}", "width", test->spec.width ?: 1280, "height",
                            test->spec.height ?: 720, "deviceScaleFactor", 1, "mobile", false),
                  NULL, NULL);
    bool same_port = test->spec.port == page->port;
    page->port = test->spec.url ? test->spec.port : page->port;
    if (!test->spec.url || (kept && test->spec.stay && same_port)) {
        next_step(test);
        return;
    }
    observations_reset(&page->observed);
    test->opening = json_pack("{s:s, s:s}", "action", "goto", "value", test->spec.url);
    begin_step(test, test->opening);
}

static void on_crashed(struct browser_turn *turn)
{
    static const char crashed[] =
        "The tab crashed or closed itself. The page may have run out of memory.";
    struct browser_test *test = container_of(turn, struct browser_test, turn);
    if (test->step)
        record_step(test, false, crashed);
    note_problem(test, crashed);
    collect(test);
    finish(test, NULL);
}

static void on_lost(struct browser_turn *turn, const struct error *why)
{
    finish(container_of(turn, struct browser_test, turn), why);
}

static void on_start_timeout(uv_timer_t *timer)
{
    struct browser_test *test = container_of(timer, struct browser_test, deadline);
    if (browser_is_serving(&test->turn))
        browser_abort(test->turn.browser,
                      &(struct error){ ERR_UNAVAILABLE,
                                       "Chromium did not answer, and was ended. Try again." });
}

struct browser_test *browser_test_start(struct sandbox *box, const struct browser_test_spec *spec)
{
    struct browser_test *test = xmalloc(sizeof *test);
    *test = (struct browser_test){ .spec = *spec,
                                   .turn = { .keep_page = spec->keep_session,
                                             .begin = on_begin,
                                             .crashed = on_crashed,
                                             .lost = on_lost },
                                   .report = json_pack("{s:[], s:[]}", "steps", "images"),
                                   .images_left = spec->screenshot,
                                   .slowness = sandbox_spec(box)->report->slowness ?: 1,
                                   .image_budget = PICTURE_BUDGET };
    for (size_t i = 0; i < json_array_size(spec->steps); i++)
        test->images_left +=
            streq(json_get_string(json_array_get(spec->steps, i), "action", ""), "screenshot");
    uv_timer_init(sandbox_manager(box)->loop, &test->deadline);
    uv_timer_init(sandbox_manager(box)->loop, &test->pause);
    uv_timer_start(&test->deadline, on_start_timeout, START_MS * test->slowness,
                   START_MS * test->slowness);

    struct error err;
    if (browser_take_turn(box, &test->turn, &err) < 0)
        finish(test, &err);
    return test;
}
