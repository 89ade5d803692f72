/* A test waits for its turn, opens its URL, runs each step, and then builds the report. The script
 * in the page (script/main.js) finds targets and judges steps. This file keeps the order and the
 * deadlines, and sends the input events that the script asks for.
 *
 * The test is always in one phase:
 *
 *   a step:      attempt, again after each input or retry; then perhaps an evaluation or a
 * screenshot the report:  await_quiet -> conclude -> a screenshot -> await_downloads ->
 * describe_page
 *
 * A phase has at most one DevTools command or one `pause` outstanding, and a retry repeats the
 * phase. Each try goes to the newest tab that has something in it. The `deadline` timer catches a
 * browser or a page that does not answer at all. Every path ends in finish(), which ends the turn.
 * `done` runs later, once both timers are closed. */
#include "browser/steps.h"

#include "base/utf8.h"
#include "browser/browser.h"
#include "os/embedded.h"

#define START_MS 40000
/* Past its deadline, a step that has not answered at all is taken to have hung the page. */
#define HUNG_MS 4000
#define REPORT_MS 10000
#define RETRY_MS 20
#define POLL_MS 5
/* However late a step sends its input, the page gets this long to show the effect. */
#define EFFECT_MS 500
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
    struct screenshots shots;
    json_t *report;
    struct error err;

    json_t *opening; /* the step that opens the spec's URL */
    json_t *step;    /* NULL once the steps are over */
    json_t *stage;   /* how far the script has come with the step, or NULL */
    size_t next_step;
    const char *last_action; /* other than a screenshot */
    bool has_sent_input, is_last_try, has_failed;

    struct tab tab;      /* of the last try */
    struct tab last_tab; /* the last that a step's result has named */
    size_t unused_tabs;  /* the newest ones, which this try passes over */

    uint64_t end_ms, step_end_ms, input_ms;
    uint64_t slowness; /* multiplies the built-in timeouts, for a slow backend */
    phase_fn *phase;   /* what a retry repeats */
    uv_timer_t deadline, pause;
};

static phase_fn attempt, next_step, conclude, await_downloads, describe_page;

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
    json_decref(test->stage);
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
    if (test->turn.browser && test->page) {
        devtools_forget(test->page->devtools, test);
        devtools_forget(test->page->devtools, &test->shots);
    }
}

static void finish(struct browser_test *test, const struct error *err)
{
    if (uv_is_closing((uv_handle_t *)&test->deadline))
        return;
    if (err)
        test->err = *err;
    stop_waiting(test);
    if (test->turn.browser && test->page)
        page_reset_reports(test->page);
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
    test->unused_tabs = 0;
    if (after_ms > 0)
        uv_timer_start(&test->pause, on_pause_over, after_ms, 0);
    else
        phase(test);
}

static void send_to_tab(struct browser_test *test, const char *method, json_t *params,
                        devtools_cb *done)
{
    devtools_send(test->page->devtools, test->tab.session, method, params, done, test);
}

/* Calls the script in the tab that steps now use. Takes the request's reference. */
static void ask_page(struct browser_test *test, const char *function, json_t *request,
                     devtools_cb *done)
{
    struct page *page = test->page;
    const struct tab *tab = &page->tabs[MIN(test->unused_tabs, page->tab_count - 1)];
    bool is_other = *test->tab.id && !streq(test->tab.id, tab->id);
    test->tab = *tab;
    if (is_other)
        send_to_tab(test, "Page.bringToFront", NULL, NULL);
    json_set_flag(request, "is_new_tab", !streq(test->last_tab.id, tab->id));
    json_set_flag(request, "has_older_tab", test->unused_tabs + 1 < page->tab_count);
    if (!frames_call(&page->frames, tab->id, function, request, done, test))
        done(test, NULL, "The page did not finish loading.");
}

static void ask_about_step(struct browser_test *test, json_t *step, devtools_cb *done)
{
    const struct page *page = test->page;
    test->is_last_try = now_ms(test) >= test->step_end_ms;
    ask_page(test, "attempt",
             json_pack("{s:O, s:O*, s:s*, s:b, s:b, s:I, s:s*, s:O*}", "step", step, "stage",
                       test->stage, "base", test->spec.url, "is_last", test->is_last_try,
                       "is_mobile", page->device.is_mobile, "idle_ms",
                       (json_int_t)(now_ms(test) - test->input_ms), "loading",
                       observations_loading(&page->observed), "chooser", page->chooser),
             done);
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

/* If the script found its tab empty, repeats the phase in the next older one. */
static bool skip_unused_tab(struct browser_test *test, const json_t *outcome)
{
    if (!json_get_flag(outcome, "is_unused") || test->unused_tabs + 1 >= test->page->tab_count)
        return false;
    test->unused_tabs++;
    test->phase(test);
    return true;
}

/* The report */

static void collect(struct browser_test *test)
{
    const struct observations *observed = &test->page->observed;
    json_object_update_new(test->report, json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "errors",
                                                   json_deep_copy(observed->errors), "console",
                                                   json_copy(observed->console), "failed_requests",
                                                   json_copy(observed->failed_requests), "dialogs",
                                                   json_copy(observed->dialogs), "popups",
                                                   json_copy(observed->popups), "downloads",
                                                   json_copy(test->page->downloads.saved)));
    json_object_set_new(test->report, "pending_requests", observations_list_pending(observed));
    json_set_count(test->report, "exceptions", observed->exceptions);
    json_set_count(test->report, "console_errors", observed->console_errors);
    json_set_count(test->report, "console_lines", observed->console_lines);
    json_set_count(test->report, "failures", observed->failures);
    json_set_count(test->report, "external_failures", observed->external_failures);
}

static json_t *clipped(const char *text, size_t max_length)
{
    return json_from_bytes(text, utf8_fit_start(text, strlen(text), max_length));
}

static void note_problem(struct browser_test *test, const char *problem)
{
    if (!json_object_get(test->report, "problem"))
        json_object_set_new(test->report, "problem", clipped(problem, MAX_MESSAGE));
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

static void set_report_deadline(struct browser_test *test, uint64_t wait_ms)
{
    test->step_end_ms = now_ms(test) + wait_ms;
    uv_timer_start(&test->deadline, on_report_timeout, wait_ms + REPORT_MS * test->slowness, 0);
}

static uint64_t time_left(const struct browser_test *test)
{
    return MAX(test->end_ms, now_ms(test)) - now_ms(test);
}

static void on_described(void *ctx, json_t *result, const char *error)
{
    static const char *const texts[] = { "title", "url", "outline" };
    struct browser_test *test = ctx;
    if (error || thrown_by(result)) { /* the page was navigating, or the script was interrupted */
        go_to(test, describe_page, RETRY_MS);
        return;
    }
    const json_t *page = value_of(result), *errors = json_object_get(test->report, "errors");
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        const char *text = json_get_string(page, texts[i], "");
        size_t max_length = streq(texts[i], "outline") ? 2 * test->spec.max_outline : MAX_MESSAGE;
        json_object_set_new(test->report, texts[i], clipped(text, max_length));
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
    ask_page(test, "report",
             json_pack("{s:I, s:O}", "max_length", (json_int_t)test->spec.max_outline, "errors",
                       json_object_get(test->report, "errors")),
             on_described);
}

/* The next test may close the page, which would cancel them. */
static void await_downloads(struct browser_test *test)
{
    const struct downloads *downloads = &test->page->downloads;
    bool is_pending = downloads_are_pending(downloads);
    set_report_deadline(test, 0);
    if (is_pending && time_left(test) > 0) {
        uv_timer_start(&test->pause, on_pause_over, POLL_MS, 0);
        return;
    }
    if (downloads->err.code)
        note_problem(test, downloads->err.message);
    if (is_pending)
        note_problem(test, "A download did not finish. If it is only slow, raise timeout_s.");
    test->phase = describe_page; /* in the same tab */
    describe_page(test);
}

static void end_report(struct browser_test *test)
{
    test->phase = await_downloads;
    await_downloads(test);
}

static void on_concluded(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    const json_t *outcome = value_of(result);
    const char *not_yet = json_get_string(outcome, "retry", NULL);
    if (skip_unused_tab(test, outcome))
        return;
    if (error || thrown_by(result) || (not_yet && !test->is_last_try)) {
        go_to(test, conclude, RETRY_MS);
        return;
    }
    const char *problem = json_get_string(outcome, "fail", not_yet);
    if (problem && !test->has_failed)
        note_problem(test, problem);
    if (test->spec.screenshot)
        screenshots_take(&test->shots, test->page, test->tab.session,
                         json_object_get(outcome, "size"));
    else
        end_report(test);
}

/* Has the script judge the page on which the test ends. */
static void conclude(struct browser_test *test)
{
    json_auto_t *step = json_pack("{s:s, s:s*}", "action", "conclude", "value", test->last_action);
    ask_about_step(test, step, on_concluded);
}

static void await_quiet(struct browser_test *test)
{
    if (json_object_size(test->page->observed.in_flight) > 0 && now_ms(test) < test->step_end_ms) {
        go_to(test, await_quiet, POLL_MS);
        return;
    }
    set_report_deadline(test, test->has_failed ? 0 : MIN(time_left(test), test->spec.step_ms));
    go_to(test, conclude, 0);
}

static void end_steps(struct browser_test *test)
{
    bool awaits_timers = !test->has_failed && !starts_with(action_of(test), "expect");
    test->step = NULL;
    test->shots.planned = 1;
    set_report_deadline(test, test->has_failed ? 0 : QUIET_MS);
    go_to(test, await_quiet, awaits_timers ? TIMER_GRACE_MS : 0);
}

/* Steps */

static void record_step(struct browser_test *test, bool ok, const char *message)
{
    stop_waiting(test);
    test->has_failed = !ok;
    if (test->step != test->opening)
        json_array_append_new(
            json_object_get(test->report, "steps"),
            json_pack("{s:b, s:o}", "ok", ok, "message", clipped(message, MAX_MESSAGE)));
    else if (!ok)
        note_problem(test, message);
    json_decref(test->stage);
    test->stage = NULL;
}

static void end_step(struct browser_test *test, bool ok, const char *message)
{
    record_step(test, ok, message);
    if (ok)
        next_step(test);
    else
        end_steps(test);
}

static void on_screenshot(struct screenshots *shots, const char *note)
{
    struct browser_test *test = container_of(shots, struct browser_test, shots);
    if (test->step) {
        end_step(test, true, note);
        return;
    }
    if (*note)
        json_set_string(test->report, "screenshot_note", note);
    end_report(test);
}

static void on_step_hung(uv_timer_t *timer)
{
    struct browser_test *test = container_of(timer, struct browser_test, deadline);
    test->page->broken = true;
    send_to_tab(test, "Page.stopLoading", NULL, NULL);
    send_to_tab(test, "Runtime.terminateExecution", NULL, NULL);
    end_step(
        test, false,
        "Timed out: the page did not finish loading, or did not respond. Its server may not be "
        "answering, or a script may be in an endless loop. If it is only slow, raise timeout_s.");
}

static void expect_answer_by(struct browser_test *test, uint64_t due_ms)
{
    uv_timer_start(&test->deadline, on_step_hung,
                   MAX(due_ms, now_ms(test)) - now_ms(test) + HUNG_MS * test->slowness, 0);
}

/* The last try starts after the step's deadline, and is the one that lists candidates. A page that
 * is loading has until the test's deadline. */
static void retry(struct browser_test *test, const char *why, bool is_loading)
{
    if (is_loading)
        expect_answer_by(test, test->end_ms);
    if (test->is_last_try && !(is_loading && time_left(test) > 0))
        end_step(test, false, why);
    else
        go_to(test, attempt, RETRY_MS);
}

/* DevTools gives these errors the same code as any other. */
static bool means_document_is_gone(const char *error)
{
    return strstr(error, "navigated") || strstr(error, "context") || strstr(error, "closed") ||
           strstr(error, "Session with given id");
}

static void on_judged(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    const char *fault = error ?: thrown_by(result);
    const char *passed = json_get_string(value_of(result), "ok", NULL);
    if (!fault && passed) {
        end_step(test, true, passed);
    } else if (streq(action_of(test), "expect_js")) {
        retry(test, fault ?: json_get_string(value_of(result), "retry", ""), false);
    } else if (error && means_document_is_gone(error)) {
        end_step(test, true, "(the page navigated)");
    } else { /* an eval is not tried again, as its code must not run twice */
        end_step(test, false, fault ?: "The page gave no usable answer.");
    }
}

static void on_evaluated(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    json_t *remote = json_object_get(result, "result");
    if (error || thrown_by(result)) {
        on_judged(test, result, error);
        return;
    }
    const char *source = embedded_get("judge.js")->data;
    const char *object = json_get_string(remote, "objectId", NULL);
    bool is_check = streq(action_of(test), "expect_js");
    json_t *params = json_pack("{s:b, s:b}", "awaitPromise", true, "returnByValue", true);
    if (object) {
        json_object_update_new(params, json_pack("{s:s, s:s, s:[{s:O}, {s:b}]}", "objectId", object,
                                                 "functionDeclaration", source, "arguments",
                                                 "value", remote, "value", is_check));
    } else {
        json_auto_t *arguments = json_pack("[O?, b]", remote, is_check);
        auto_buffer struct buffer call = { 0 };
        buffer_printf(&call, "%s(...", source);
        json_append_dump(&call, arguments);
        buffer_puts(&call, ")");
        json_set_string(params, "expression", call.data);
    }
    send_to_tab(test, object ? "Runtime.callFunctionOn" : "Runtime.evaluate", params, on_judged);
}

/* Evaluates as the DevTools console does, so the page's content security policy does not apply. */
static void evaluate(struct browser_test *test)
{
    const char *code =
        json_get_string(test->step, "value", json_get_string(test->step, "target", ""));
    if (streq(action_of(test), "eval"))
        test->input_ms = now_ms(test);
    send_to_tab(test, "Runtime.evaluate",
                json_pack("{s:s, s:b, s:b, s:b}", "expression", code, "replMode", true,
                          "awaitPromise", true, "userGesture", true),
                on_evaluated);
}

static const char *hint_for(const char *net_error)
{
    if (strstr(net_error, "REFUSED"))
        return " Nothing listens there; start the server with run_code and background: true.";
    if (strstr(net_error, "NAME") || strstr(net_error, "ADDRESS") || strstr(net_error, "INTERNET"))
        return " Only the sandbox's own pages can be opened.";
    if (strstr(net_error, "EMPTY_RESPONSE") || strstr(net_error, "RESET"))
        return " If the server uses TLS, pass a url that starts with https://localhost.";
    return "";
}

static void on_input_sent(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    const char *refusal = json_get_string(result, "errorText", "");
    if (json_get_flag(result, "isDownload")) {
        test->page->downloads.announced++;
        end_step(test, true, "It is a download.");
    } else if (*refusal && !streq(refusal, "net::ERR_HTTP_RESPONSE_CODE_FAILURE")) {
        auto_free char *message =
            xasprintf("The page did not load: %.100s.%s", refusal, hint_for(refusal));
        end_step(test, false, message);
    } else if (error && !means_document_is_gone(error)) {
        end_step(test, false, error);
    } else {
        go_to(test, attempt, 0);
    }
}

static void send_input(struct browser_test *test, const json_t *commands)
{
    struct page *page = test->page;
    size_t count = MIN(json_array_size(commands), MAX_COMMANDS);
    if (!test->has_sent_input)
        test->step_end_ms = MAX(test->step_end_ms, now_ms(test) + EFFECT_MS * test->slowness);
    test->has_sent_input = true;
    expect_answer_by(test, test->end_ms); /* the input may open a slow page */
    for (size_t i = 0; i < count; i++) {
        const json_t *command = json_array_get(commands, i);
        const char *frame = json_string_value(json_array_get(command, 2));
        devtools_send(page->devtools, frames_session_of(&page->frames, frame, test->tab.session),
                      json_string_value(json_array_get(command, 0)) ?: "",
                      json_incref(json_array_get(command, 1)),
                      i + 1 == count ? on_input_sent : NULL, test);
    }
    if (count == 0)
        go_to(test, attempt, 0);
}

/* script/actions.js describes the outcome. */
static void on_attempted(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    json_t *outcome = value_of(result), *next = json_object_get(outcome, "next");
    const char *again = thrown_by(result) ?: json_get_string(outcome, "retry", NULL);
    if (skip_unused_tab(test, outcome))
        return;
    if (next) {
        json_decref(test->stage);
        test->stage = json_incref(next);
    }
    if (json_object_get(outcome, "tab"))
        page_switch_tab(test->page, devtools_get_id(outcome, "tab"));

    if (error || again) {
        retry(test, error ?: again, error || json_get_flag(outcome, "is_slow"));
    } else if (next) {
        send_input(test, json_object_get(outcome, "commands"));
    } else if (json_get_flag(outcome, "evaluate")) {
        evaluate(test);
    } else if (!json_get_string(outcome, "ok", NULL)) {
        end_step(test, false, json_get_string(outcome, "fail", "The page gave no usable answer."));
    } else if (streq(action_of(test), "screenshot")) {
        screenshots_take(&test->shots, test->page, test->tab.session,
                         json_object_get(outcome, "size"));
    } else {
        test->last_tab = test->tab;
        if (test->has_sent_input)
            test->input_ms = now_ms(test);
        end_step(test, true, json_get_string(outcome, "ok", ""));
    }
}

static void attempt(struct browser_test *test)
{
    ask_about_step(test, test->step, on_attempted);
}

static void begin_step(struct browser_test *test, json_t *step)
{
    test->step = step;
    test->has_sent_input = false;
    json_decref(test->page->chooser);
    test->page->chooser = NULL;
    const char *action = action_of(test);
    if (step != test->opening && !streq(action, "screenshot"))
        test->last_action = action;

    bool has_no_step_limit =
        streq(action, "goto") || streq(action, "wait_for") || streq(action, "eval");
    test->step_end_ms =
        has_no_step_limit ? test->end_ms : MIN(test->end_ms, now_ms(test) + test->spec.step_ms);
    expect_answer_by(test, test->step_end_ms);

    auto_free char *line = xasprintf("%s %.100s", action, json_get_string(step, "target", ""));
    test->spec.progress(test->spec.ctx, line, strlen(line));
    go_to(test, attempt, 0);
}

static void next_step(struct browser_test *test)
{
    json_t *step = json_array_get(test->spec.steps, test->next_step++);
    if (step)
        begin_step(test, step);
    else
        end_steps(test);
}

/* The test's turn in the browser */

static void on_emulated(void *ctx, json_t *result, const char *error)
{
    struct browser_test *test = ctx;
    struct page *page = test->page;
    test->last_tab = page->tabs[0];
    bool same_port = test->spec.port == page->port;
    page->port = test->spec.url ? test->spec.port : page->port;
    if (!test->spec.url ||
        (!json_get_flag(test->report, "fresh") && test->spec.stay && same_port)) {
        next_step(test);
        return;
    }
    observations_reset(&page->observed);
    test->opening = json_pack("{s:s, s:s}", "action", "goto", "value", test->spec.url);
    begin_step(test, test->opening);
}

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
    const char *device = test->spec.device;
    bool is_mobile = device ? streq(device, "mobile") : page->device.is_mobile;
    page_emulate(page, (struct device){ test->spec.width, test->spec.height, is_mobile },
                 on_emulated, test);
}

static void on_page_changed(struct browser_turn *turn, enum page_event event)
{
    struct browser_test *test = container_of(turn, struct browser_test, turn);
    if (event == PAGE_NEW_DOCUMENT) { /* a try that found no document need wait no longer */
        if (test->phase == attempt && uv_is_active((uv_handle_t *)&test->pause))
            go_to(test, attempt, 1);
        return;
    }
    if (test->step)
        record_step(test, false, test->page->problem);
    note_problem(test, test->page->problem);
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
                                             .page_changed = on_page_changed,
                                             .lost = on_lost },
                                   .report = json_pack("{s:[], s:[]}", "steps", "images"),
                                   .slowness = sandbox_spec(box)->report->slowness ?: 1 };
    size_t shots = spec->screenshot;
    for (size_t i = 0; i < json_array_size(spec->steps); i++)
        shots += streq(json_get_string(json_array_get(spec->steps, i), "action", ""), "screenshot");
    screenshots_init(&test->shots, json_object_get(test->report, "images"), spec->full_page, shots,
                     on_screenshot);
    uv_timer_init(sandbox_manager(box)->loop, &test->deadline);
    uv_timer_init(sandbox_manager(box)->loop, &test->pause);
    uv_timer_start(&test->deadline, on_start_timeout, START_MS * test->slowness,
                   START_MS * test->slowness);

    struct error err;
    if (browser_take_turn(box, &test->turn, &err) < 0)
        finish(test, &err);
    return test;
}
