/* A sandbox's Chromium. It stays warm between tests, and keeps a clean page ready for the next. */
#pragma once

#include "browser/devtools.h"
#include "browser/observe.h"

#define DEVTOOLS_ID_SIZE 64

/* A tab in a context of its own: it shares no cookies, storage or cache with another. */
struct page {
    struct browser *browser;
    char context[DEVTOOLS_ID_SIZE], session[DEVTOOLS_ID_SIZE];
    int port; /* at which a test last opened it, or 0 */
    bool ready;
    bool broken; /* it crashed or hung, and is not worth keeping */
    struct observations seen;
};

/* Users of the browser take turns. */
struct turn {
    bool keep_page; /* go on with the last turn's, if there is one */
    void (*begin)(struct turn *turn, struct page *page, bool kept);
    void (*crashed)(struct turn *turn);
    /* The browser is gone, and the turn is over. */
    void (*lost)(struct turn *turn, const struct error *why);

    struct browser *browser; /* NULL once it is over */
    TAILQ_ENTRY(turn) link;
};

/* Starts the browser if need be. `begin` may be called before this returns. */
int browser_take_turn(struct sandbox *box, struct turn *turn, struct error *err);

/* Also for a turn that has not begun. */
void browser_end_turn(struct turn *turn);

/* Whether it is this turn's, begun or not. */
bool browser_is_serving(const struct turn *turn);

/* Kills a browser that does not answer. Every turn is lost; the next starts another. */
void browser_give_up(struct browser *browser, const struct error *why);

void page_send(struct page *page, const char *method, json_t *params, devtools_cb *done, void *ctx);
void page_forget(struct page *page, const void *ctx);
