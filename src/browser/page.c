#include "browser/page.h"

#include <stdio.h>

#include "os/embedded.h"
#include "wire/protocol.h"

#define MAX_SESSIONS 500
#define MAX_TOUCH_POINTS 5

static const struct device desktop = { 1280, 720, false }, phone = { 390, 844, true };

static void post(struct page *page, const char *session, const char *method, json_t *params)
{
    devtools_post(page->devtools, session, method, params);
}

/* Takes `problem`. */
static void give_up(struct page *page, enum page_event event, char *problem)
{
    free(page->problem);
    page->problem = problem;
    page->broken = true;
    page->notify(page, event);
}

/* Devices */

static void set_size(struct page *page, const char *session)
{
    const struct device *device = &page->device;
    post(page, session, "Emulation.setDeviceMetricsOverride",
         json_pack("{s:i, s:i, s:i, s:i, s:i, s:b}", "width", device->width, "height",
                   device->height, "screenWidth", device->width, "screenHeight", device->height,
                   "deviceScaleFactor", 1, "mobile", device->is_mobile));
}

static void set_touch(struct page *page, const char *session, bool has_touch)
{
    post(page, session, "Emulation.setTouchEmulationEnabled",
         json_pack("{s:b, s:i}", "enabled", has_touch, "maxTouchPoints", MAX_TOUCH_POINTS));
}

void page_restore_touch(struct page *page, const char *session)
{
    if (!page->device.is_mobile)
        return;
    set_touch(page, session, false);
    set_touch(page, session, true);
}

static void set_kind(struct page *page, const char *session)
{
    bool is_mobile = page->device.is_mobile;
    json_t *agent = json_pack("{s:s}", "userAgent", is_mobile ? page->mobile_user_agent : "");
    if (is_mobile)
        json_object_update_new(agent, json_pack("{s:s, s:{s:s, s:s, s:s, s:s, s:b}}", "platform",
                                                "Linux armv81", "userAgentMetadata", "platform",
                                                "Android", "platformVersion", "10", "architecture",
                                                "", "model", "K", "mobile", true));
    post(page, session, "Emulation.setUserAgentOverride", agent);
    set_touch(page, session, is_mobile);
}

void page_emulate(struct page *page, struct device device, devtools_cb *done, void *ctx)
{
    const struct device old = page->device, *usual = device.is_mobile ? &phone : &desktop;
    bool is_other_kind = device.is_mobile != old.is_mobile;
    if (device.width)
        page->device = device;
    else if (is_other_kind)
        page->device = *usual;
    for (size_t i = 0; i < page->tab_count; i++) {
        if (is_other_kind)
            set_kind(page, page->tabs[i].session);
        if (is_other_kind || page->device.width != old.width || page->device.height != old.height)
            set_size(page, page->tabs[i].session);
    }
    if (!is_other_kind || device.is_mobile) {
        done(ctx, NULL, NULL);
        return;
    }
    /* Turning touch off leaves a tab with no pointer at all. Only a capture beyond the viewport
     * makes Chromium read its settings for the mouse again. */
    for (size_t i = page->tab_count; i-- > 0;)
        devtools_send(page->devtools, page->tabs[i].session, "Page.captureScreenshot",
                      json_pack("{s:b, s:{s:i, s:i, s:i, s:i, s:i}}", "captureBeyondViewport", true,
                                "clip", "x", 0, "y", 0, "width", 1, "height", 1, "scale", 1),
                      i == 0 ? done : NULL, ctx);
}

/* Tabs and other targets */

static struct tab *find_tab(struct page *page, const char *id_or_session)
{
    for (struct tab *tab = page->tabs; tab < page->tabs + page->tab_count; tab++)
        if (streq(tab->id, id_or_session) || streq(tab->session, id_or_session))
            return tab;
    return NULL;
}

static void move_to_front(struct page *page, struct tab *tab)
{
    struct tab moved = *tab;
    memmove(page->tabs + 1, page->tabs, (size_t)(tab - page->tabs) * sizeof *tab);
    page->tabs[0] = moved;
}

void page_switch_tab(struct page *page, const char *id)
{
    struct tab *tab = find_tab(page, id);
    if (tab)
        move_to_front(page, tab);
}

static bool has_failed_to_open(struct page *page, const char *error)
{
    if (error)
        give_up(page, PAGE_NOT_OPENED,
                xasprintf("Chromium cannot open a page: %.200s. Try again.", error));
    return error;
}

static void on_first_tab_ready(void *ctx, json_t *result, const char *error)
{
    struct page *page = ctx;
    if (has_failed_to_open(page, error))
        return;
    page->ready = true;
    page->notify(page, PAGE_READY);
}

static void watch_documents(struct page *page, const char *session)
{
    post(page, session, "Page.enable", NULL);
    post(page, session, "Page.setInterceptFileChooserDialog", json_pack("{s:b}", "enabled", true));
    post(page, session, "Emulation.setFocusEmulationEnabled", json_pack("{s:b}", "enabled", true));
    if (page->device.is_mobile)
        set_kind(page, session);
    frames_inject(&page->frames, session);
}

static void watch_scripts(struct page *page, const char *session)
{
    post(page, session, "Runtime.enable", NULL);
    post(page, session, "Log.enable", NULL);
    post(page, session, "Network.enable", NULL);
    /* With only a loopback device, Chromium reports that it is offline, and some apps then wait. */
    post(page, session, "Network.overrideNetworkState",
         json_pack("{s:b, s:i, s:i, s:i}", "offline", false, "latency", 1, "downloadThroughput", -1,
                   "uploadThroughput", -1));
    post(page, session, "Target.setAutoAttach",
         json_pack("{s:b, s:b, s:b, s:[{s:s}, {s:s}]}", "autoAttach", true,
                   "waitForDebuggerOnStart", true, "flatten", true, "filter", "type", "iframe",
                   "type", "worker"));
}

static void add_tab(struct page *page, const char *session, const char *id)
{
    struct tab *tab = &page->tabs[page->tab_count++];
    snprintf(tab->id, sizeof tab->id, "%s", id);
    snprintf(tab->session, sizeof tab->session, "%s", session);
    move_to_front(page, tab);
    post(page, session, "Inspector.enable", NULL);
    post(page, session, "Page.addScriptToEvaluateOnNewDocument",
         json_pack("{s:s}", "source", embedded_get("timers.js")->data));
    set_size(page, session);
}

static void on_attached(struct page *page, const json_t *params)
{
    const json_t *target = json_object_get(params, "targetInfo");
    const char *session = devtools_get_id(params, "sessionId");
    const char *type = json_get_string(target, "type", "");
    bool is_tab = streq(type, "page");
    if (json_object_size(page->sessions) >= MAX_SESSIONS ||
        (is_tab && page->tab_count == PAGE_MAX_TABS)) {
        give_up(page, PAGE_BROKEN,
                xasprintf("The page has more than %d tabs, or %d workers and frames.",
                          PAGE_MAX_TABS, MAX_SESSIONS));
        return;
    }
    json_set_flag(page->sessions, session, true);
    if (is_tab)
        add_tab(page, session, devtools_get_id(target, "targetId"));
    watch_scripts(page, session);
    if (is_tab || streq(type, "iframe"))
        watch_documents(page, session);
    devtools_send(page->devtools, session, "Runtime.runIfWaitingForDebugger", NULL,
                  page->ready ? NULL : on_first_tab_ready, page);
}

static void on_detached(struct page *page, const char *session)
{
    struct tab *tab = find_tab(page, session);
    json_object_del(page->sessions, session);
    frames_remove_session(&page->frames, session);
    observations_drop_requests(&page->observed, session);
    if (!tab)
        return;
    page->tab_count--;
    memmove(tab, tab + 1, (size_t)(page->tabs + page->tab_count - tab) * sizeof *tab);
    if (page->tab_count == 0)
        give_up(page, PAGE_BROKEN, xstrdup("The last tab closed itself."));
}

/* Events */

static void on_message(struct page *page, const char *session, const json_t *params)
{
    const char *text = json_get_string(params, "payload", "");
    struct json_prescan scan = { 0 };
    json_prescan_feed(&scan, text, strlen(text));
    json_auto_t *payload = scan.refusal ? NULL : json_parse_object(text, strlen(text));
    if (json_get_flag(payload, "is_download"))
        page->downloads.announced++;
    else
        frames_relay(&page->frames, session, params, payload);
}

static void on_session_event(struct page *page, const char *session, const char *method,
                             json_t *params)
{
    observations_add(&page->observed, session, method, params);
    if (streq(method, "Runtime.bindingCalled")) {
        on_message(page, session, params);
    } else if (streq(method, "Runtime.executionContextCreated")) {
        const char *frame = frames_add(&page->frames, session, params);
        if (frame && find_tab(page, frame))
            page->notify(page, PAGE_NEW_DOCUMENT);
    } else if (streq(method, "Runtime.executionContextsCleared")) {
        frames_remove_session(&page->frames, session);
    } else if (streq(method, "Page.frameDetached")) {
        if (streq(json_get_string(params, "reason", ""), "remove")) /* not moved to a process */
            frames_remove(&page->frames, devtools_get_id(params, "frameId"));
    } else if (streq(method, "Page.fileChooserOpened")) {
        json_decref(page->chooser);
        page->chooser = json_incref(params);
    } else if (streq(method, "Page.javascriptDialogOpening")) {
        post(page, session, "Page.handleJavaScriptDialog",
             json_pack("{s:b, s:s}", "accept", true, "promptText",
                       json_get_string(params, "defaultPrompt", "")));
    } else if (streq(method, "Inspector.targetCrashed") && find_tab(page, session)) {
        give_up(page, PAGE_BROKEN,
                xstrdup("The tab crashed. The page may have run out of memory."));
    }
}

bool page_handle_event(struct page *page, const char *session, const char *method, json_t *params)
{
    const char *context =
        devtools_get_id(json_object_get(params, "targetInfo"), "browserContextId");
    const char *subject = devtools_get_id(params, "sessionId");
    bool is_own_session = json_object_get(page->sessions, session);
    if (streq(method, "Target.attachedToTarget") &&
        (is_own_session || (*context && streq(context, page->context))))
        on_attached(page, params);
    else if (streq(method, "Target.detachedFromTarget") && json_object_get(page->sessions, subject))
        on_detached(page, subject);
    else if (is_own_session)
        on_session_event(page, session, method, params);
    else
        return false;
    return true;
}

/* Opening and closing */

static void on_target(void *ctx, json_t *result, const char *error)
{
    has_failed_to_open(ctx, error);
}

static void on_context(void *ctx, json_t *result, const char *error)
{
    struct page *page = ctx;
    if (has_failed_to_open(page, error))
        return;
    const char *context = devtools_get_id(result, "browserContextId");
    snprintf(page->context, sizeof page->context, "%s", context);
    post(page, NULL, "Browser.setDownloadBehavior",
         json_pack("{s:s, s:s, s:s, s:b}", "behavior", "allowAndName", "browserContextId", context,
                   "downloadPath", GUEST_DOWNLOADS, "eventsEnabled", true));
    devtools_send(page->devtools, NULL, "Target.createTarget",
                  json_pack("{s:s, s:s}", "url", "about:blank", "browserContextId", context),
                  on_target, page);
}

struct page *page_open(struct devtools *devtools, const char *mobile_user_agent,
                       void (*notify)(struct page *page, enum page_event event))
{
    struct page *page = xmalloc(sizeof *page);
    *page = (struct page){ .devtools = devtools,
                           .notify = notify,
                           .mobile_user_agent = mobile_user_agent,
                           .sessions = json_object(),
                           .device = desktop };
    frames_init(&page->frames, devtools);
    observations_reset(&page->observed);
    downloads_init(&page->downloads, devtools, page->context);
    devtools_send(devtools, NULL, "Target.createBrowserContext", NULL, on_context, page);
    return page;
}

void page_reset_reports(struct page *page)
{
    observations_reset(&page->observed);
    downloads_reset(&page->downloads);
}

void page_close(struct page *page)
{
    devtools_forget(page->devtools, page);
    post(page, NULL, "Target.disposeBrowserContext",
         json_pack("{s:s}", "browserContextId", page->context));
    frames_clear(&page->frames);
    observations_clear(&page->observed);
    downloads_clear(&page->downloads);
    json_decref(page->sessions);
    json_decref(page->chooser);
    free(page->problem);
    free(page);
}
