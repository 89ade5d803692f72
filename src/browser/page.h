/* What a test runs in: a browser context, which shares no cookies, storage or cache with another,
 * and its tabs.
 *
 * Chromium pauses each new tab, worker and out-of-process frame, and gives it a DevTools session.
 * The page resumes it once its errors will be reported, so that not even its first is missed. */
#pragma once

#include "browser/downloads.h"
#include "browser/frames.h"
#include "browser/observe.h"

#define PAGE_MAX_TABS 20

struct tab {
    char id[DEVTOOLS_ID_SIZE]; /* also that of its top frame */
    char session[DEVTOOLS_ID_SIZE];
};

struct device {
    int width, height; /* 0 for the device's own */
    bool is_mobile;
};

enum page_event {
    PAGE_READY,
    PAGE_NEW_DOCUMENT, /* in the top frame of a tab */
    PAGE_BROKEN,
    PAGE_NOT_OPENED, /* see `problem` */
};

struct page {
    struct devtools *devtools;
    void (*notify)(struct page *page, enum page_event event);
    const char *mobile_user_agent;

    char context[DEVTOOLS_ID_SIZE];
    struct tab tabs[PAGE_MAX_TABS]; /* the newest, or the last that a step switched to, is first */
    size_t tab_count;
    json_t *sessions; /* a set, with those of frames and workers */
    struct device device;
    int port; /* at which a test last opened it, or 0 */
    bool ready;
    bool broken;   /* it crashed or hung, so it is closed after this turn */
    char *problem; /* why it is broken, or NULL */

    struct frames frames;
    struct observations observed;
    struct downloads downloads;
    json_t *chooser; /* the parameters of the last Page.fileChooserOpened, or NULL */
};

/* `mobile_user_agent` is read when it is needed. */
struct page *page_open(struct devtools *devtools, const char *mobile_user_agent,
                       void (*notify)(struct page *page, enum page_event event));
void page_close(struct page *page);

/* Takes any DevTools event. Returns false if it is not about this page. */
bool page_handle_event(struct page *page, const char *session, const char *method, json_t *params);

/* `done` may be called before this returns. */
void page_emulate(struct page *page, struct device device, devtools_cb *done, void *ctx);

/* Call this after a capture beyond the viewport, which gives a phone a mouse. */
void page_restore_touch(struct page *page, const char *session);

void page_switch_tab(struct page *page, const char *id);

/* Forgets what a test has reported. */
void page_reset_reports(struct page *page);
