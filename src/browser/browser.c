#include "browser/browser.h"

#include <stdio.h>

struct browser {
    struct devtools devtools;
    struct sandbox_hook stopping;
    uv_timer_t later;
    TAILQ_HEAD(, browser_turn) turns;
    bool begun; /* the first turn has its page */
    struct page *current, *warm;
};

static void serve_next(struct browser *browser);

void page_send(struct page *page, const char *method, json_t *params, devtools_cb *done, void *ctx)
{
    devtools_send(&page->browser->devtools, page->session, method, params, done, ctx);
}

void page_forget(struct page *page, const void *ctx)
{
    devtools_forget(&page->browser->devtools, ctx);
}

static void page_dispose(struct page **place)
{
    auto_free struct page *page = *place;
    *place = NULL;
    if (!page)
        return;
    page_forget(page, page);
    devtools_send(&page->browser->devtools, NULL, "Target.disposeBrowserContext",
                  json_pack("{s:o}", "browserContextId", json_from_text(page->context)), NULL,
                  NULL);
    observations_clear(&page->observed);
}

static bool page_failed(struct page *page, const char *error)
{
    if (!error)
        return false;
    struct error why;
    error_set(&why, ERR_UNAVAILABLE, "Chromium cannot open a page: %.200s. Try again.", error);
    browser_abort(page->browser, &why);
    return true;
}

static void on_page_ready(void *ctx, json_t *result, const char *error)
{
    struct page *page = ctx;
    if (page_failed(page, error))
        return;
    page->ready = true;
    serve_next(page->browser);
}

static void on_attached(void *ctx, json_t *result, const char *error)
{
    static const char *const domains[] = { "Inspector.enable", "Page.enable", "Network.enable",
                                           "Log.enable" };
    struct page *page = ctx;
    if (page_failed(page, error))
        return;
    snprintf(page->session, sizeof page->session, "%s", json_get_string(result, "sessionId", ""));
    for (size_t i = 0; i < ARRAY_LEN(domains); i++)
        page_send(page, domains[i], NULL, NULL, NULL);
    page_send(page, "Emulation.setFocusEmulationEnabled", json_pack("{s:b}", "enabled", true), NULL,
              NULL);
    /* With only a loopback device, Chromium reports that it is offline, and some apps then wait. */
    page_send(page, "Network.overrideNetworkState",
              json_pack("{s:b, s:i, s:i, s:i}", "offline", false, "latency", 1,
                        "downloadThroughput", -1, "uploadThroughput", -1),
              NULL, NULL);
    page_send(page, "Runtime.enable", NULL, on_page_ready, page);
}

static void on_target(void *ctx, json_t *result, const char *error)
{
    struct page *page = ctx;
    if (!page_failed(page, error))
        devtools_send(&page->browser->devtools, NULL, "Target.attachToTarget",
                      json_pack("{s:s, s:b}", "targetId", json_get_string(result, "targetId", ""),
                                "flatten", true),
                      on_attached, page);
}

static void on_context(void *ctx, json_t *result, const char *error)
{
    struct page *page = ctx;
    if (page_failed(page, error))
        return;
    const char *context = json_get_string(result, "browserContextId", "");
    snprintf(page->context, sizeof page->context, "%s", context);
    devtools_send(&page->browser->devtools, NULL, "Target.createTarget",
                  json_pack("{s:s, s:s}", "url", "about:blank", "browserContextId", context),
                  on_target, page);
}

static void make_warm_page(struct browser *browser)
{
    struct page *page = browser->warm = xmalloc(sizeof *page);
    *page = (struct page){ .browser = browser };
    observations_reset(&page->observed);
    devtools_send(&browser->devtools, NULL, "Target.createBrowserContext", NULL, on_context, page);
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
        make_warm_page(browser);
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

/* A dialog in a pop-up would block the page that opened it. So each new tab starts paused, and is
 * resumed here once its dialogs will be reported. */
static void release_tab(struct devtools *devtools, const json_t *params)
{
    const char *session = json_get_string(params, "sessionId", "");
    if (!json_get_flag(params, "waitingForDebugger"))
        return;
    if (json_object_get(json_object_get(params, "targetInfo"), "openerId"))
        devtools_send(devtools, session, "Page.enable", NULL, NULL, NULL);
    devtools_send(devtools, session, "Runtime.runIfWaitingForDebugger", NULL, NULL, NULL);
}

static void on_event(struct devtools *devtools, const char *session, const char *method,
                     json_t *params)
{
    struct browser *browser = container_of(devtools, struct browser, devtools);
    bool is_dialog = streq(method, "Page.javascriptDialogOpening");
    if (streq(method, "Target.attachedToTarget"))
        release_tab(devtools, params);
    if (is_dialog)
        devtools_send(devtools, session, "Page.handleJavaScriptDialog",
                      json_pack("{s:b, s:s}", "accept", true, "promptText",
                                json_get_string(params, "defaultPrompt", "")),
                      NULL, NULL);

    struct page *page =
        browser->warm && streq(browser->warm->session, session) ? browser->warm : browser->current;
    if (!page || !*session || (!streq(page->session, session) && !is_dialog))
        return;
    observations_add(&page->observed, method, params);
    if (!streq(method, "Inspector.targetCrashed") && !streq(method, "Inspector.detached"))
        return;
    page->broken = true;
    if (browser->begun && page == browser->current)
        TAILQ_FIRST(&browser->turns)->crashed(TAILQ_FIRST(&browser->turns));
    else
        uv_timer_start(&browser->later, on_later, 0, 0);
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
    devtools_send(&browser->devtools, NULL, "Target.setAutoAttach",
                  json_pack("{s:b, s:b, s:b, s:[{s:s}]}", "autoAttach", true,
                            "waitForDebuggerOnStart", true, "flatten", true, "filter", "type",
                            "page"),
                  NULL, NULL);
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
