/* A sandbox's Chromium, which keeps running between tests.
 *
 * Tests take turns, in the order in which they came. The browser has at most two pages: the current
 * one, which a test may ask to keep, and a warm one that is opened ahead of time so that the next
 * test need not wait. If Chromium exits or stops answering, every turn is lost, and the next test
 * starts it again. */
#pragma once

#include "browser/page.h"

/* One user's place in the queue for the browser. */
struct browser_turn {
    bool keep_page; /* go on with the last turn's page, if there is one */
    void (*begin)(struct browser_turn *turn, struct page *page, bool kept);
    void (*page_changed)(struct browser_turn *turn, enum page_event event);
    /* The browser is gone, and the turn is over. */
    void (*lost)(struct browser_turn *turn, const struct error *why);

    struct browser *browser; /* NULL once the turn is over */
    TAILQ_ENTRY(browser_turn) link;
};

/* Starts the browser if need be. `begin` may be called before this returns. */
int browser_take_turn(struct sandbox *box, struct browser_turn *turn, struct error *err);

/* Also removes a turn that has not begun. */
void browser_end_turn(struct browser_turn *turn);

/* Whether this turn is first in the queue, even if its page is not ready yet. */
bool browser_is_serving(const struct browser_turn *turn);

/* Kills a browser that does not answer. Every turn is lost; the next starts another. */
void browser_abort(struct browser *browser, const struct error *why);
