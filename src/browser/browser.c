#include "browser/browser.h"

#include <stdio.h>

struct browser {
    struct devtools devtools;
    struct sandbox_hook stopping;
    uv_timer_t later;
    TAILQ_HEAD(, browser_turn) turns;
    bool begun; /* the first turn has its page */
    struct page *current, *warm;
    char mobile_user_agent[160];
};

static void on_page_event(struct page *page, enum page_event event);

static void page_dispose(struct page **place)
{
    if (*place)
        page_close(*place);
    *place = NULL;
}

static void serve_next(struct browser *browser)
{
    struct browser_turn *turn = TAILQ_FIRST(&browser->turns);
    if (browser->begun)
        return;
    if (browser->current && browser->current->broken)
        page_dispose(&browser->current);
    if (browser->warm && browser->warm->broken)
        page_dispose(&browser->warm);
    bool kept = turn && turn->keep_page && browser->current;
    if (!kept && !browser->warm)
        browser->warm = page_open(&browser->devtools, browser->mobile_user_agent, on_page_event);
    if (!turn || (!kept && !browser->warm->ready))
        return;

    if (!kept) {
        page_dispose(&browser->current);
        browser->current = browser->warm;
        browser->warm = NULL;
    }
    browser->begun = true;
    turn->begin(turn, browser->current, kept);
}

static void on_later(uv_timer_t *timer)
{
    serve_next(container_of(timer, struct browser, later));
}

bool browser_is_serving(const struct browser_turn *turn)
{
    return turn->browser && TAILQ_FIRST(&turn->browser->turns) == turn;
}

void browser_end_turn(struct browser_turn *turn)
{
    struct browser *browser = turn->browser;
    if (!browser)
        return;
    if (browser_is_serving(turn))
        browser->begun = false;
    TAILQ_REMOVE(&browser->turns, turn, link);
    turn->browser = NULL;
    uv_timer_start(&browser->later, on_later, 0, 0); /* later, so that the answer is sent first */
}

static void on_page_event(struct page *page, enum page_event event)
{
    struct browser *browser = container_of(page->devtools, struct browser, devtools);
    struct browser_turn *turn = TAILQ_FIRST(&browser->turns);
    struct error why;
    if (event == PAGE_NOT_OPENED) {
        error_set(&why, ERR_UNAVAILABLE, "%s", page->problem);
        browser_abort(browser, &why);
    } else if (event == PAGE_READY) {
        serve_next(browser);
    } else if (browser->begun && page == browser->current) {
        turn->page_changed(turn, event);
    } else if (event == PAGE_BROKEN) {
        uv_timer_start(&browser->later, on_later, 0, 0);
    }
}

static void on_event(struct devtools *devtools, const char *session, const char *method,
                     json_t *params)
{
    struct browser *browser = container_of(devtools, struct browser, devtools);
    if ((browser->current && page_handle_event(browser->current, session, method, params)) ||
        (browser->warm && page_handle_event(browser->warm, session, method, params)))
        return;
    if (streq(method, "Target.attachedToTarget")) /* one of Chromium's own */
        devtools_post(devtools, devtools_get_id(params, "sessionId"),
                      "Runtime.runIfWaitingForDebugger", NULL);
    else if (browser->current) /* these events name no session or context */
        downloads_add(&browser->current->downloads, method, params);
}

/* Chrome on any Android phone sends this, with only its major version. */
static void on_version(void *ctx, json_t *result, const char *error)
{
    struct browser *browser = ctx;
    const char *version = strchr(json_get_string(result, "product", ""), '/') ?: "/";
    snprintf(browser->mobile_user_agent, sizeof browser->mobile_user_agent,
             "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) "
             "Chrome/%.*s.0.0.0 Mobile Safari/537.36",
             (int)MIN(strspn(version + 1, "0123456789"), 4), version + 1);
}

static void on_closed(uv_handle_t *handle)
{
    free(container_of((uv_timer_t *)handle, struct browser, later));
}

void browser_abort(struct browser *browser, const struct error *why)
{
    sandbox_set_browser(browser->devtools.box, NULL);
    sandbox_remove_hook(&browser->stopping);
    devtools_close(&browser->devtools);
    sandbox_flush(browser->devtools.box);
    while (!TAILQ_EMPTY(&browser->turns)) {
        struct browser_turn *turn = TAILQ_FIRST(&browser->turns);
        browser_end_turn(turn);
        turn->lost(turn, why);
    }
    page_dispose(&browser->current);
    page_dispose(&browser->warm);
    uv_close((uv_handle_t *)&browser->later, on_closed);
}

static void on_lost(struct devtools *devtools, const struct error *why)
{
    browser_abort(container_of(devtools, struct browser, devtools), why);
}

static void on_sandbox_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    browser_abort(container_of(hook, struct browser, stopping), sandbox_stop_error(box));
}

static int start(struct sandbox *box, struct error *err)
{
    static const struct devtools_events events = { on_event, on_lost };
    struct browser *browser = xmalloc(sizeof *browser);
    *browser = (struct browser){ 0 };
    if (devtools_open(&browser->devtools, box, &events, err) < 0) {
        free(browser);
        return -1;
    }
    TAILQ_INIT(&browser->turns);
    uv_timer_init(sandbox_manager(box)->loop, &browser->later);
    sandbox_add_hook(box, HOOK_STOPPING, &browser->stopping, on_sandbox_stopping);
    sandbox_set_browser(box, browser);
    devtools_send(&browser->devtools, NULL, "Browser.getVersion", NULL, on_version, browser);
    devtools_post(&browser->devtools, NULL, "Target.setAutoAttach",
                  json_pack("{s:b, s:b, s:b, s:[{s:s}, {s:s}, {s:s}]}", "autoAttach", true,
                            "waitForDebuggerOnStart", true, "flatten", true, "filter", "type",
                            "page", "type", "service_worker", "type", "shared_worker"));
    return 0;
}

int browser_take_turn(struct sandbox *box, struct browser_turn *turn, struct error *err)
{
    if (!sandbox_browser(box) && start(box, err) < 0)
        return -1;
    turn->browser = sandbox_browser(box);
    TAILQ_INSERT_TAIL(&sandbox_browser(box)->turns, turn, link);
    serve_next(sandbox_browser(box));
    return 0;
}
