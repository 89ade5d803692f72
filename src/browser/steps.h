/* Runs one test in a sandbox's browser: its steps, and then a report of the page. */
#pragma once

#include "browser/screenshot.h"

struct browser_test;

struct browser_test_spec {
    const char *url; /* opened before the steps; may be NULL with `keep_session` */
    bool stay;       /* do not open `url` in a kept page that was opened at the same `port` */
    int port;
    json_t *steps; /* {action, target, value} */
    int width, height;
    const char *device; /* "desktop" or "mobile"; NULL leaves it as it is */
    bool screenshot, full_page, keep_session;
    uint64_t timeout_ms;
    uint64_t step_ms; /* how long a step waits, unless it is goto, wait_for or eval */
    size_t max_outline;

    void (*progress)(void *ctx, const char *line, size_t length);
    /* Runs once, from the loop. The report has "steps" [{ok, message}], "errors" [{text, stack,
     * place, uncaught}], "console", "failed_requests", "pending_requests",
     * "dialogs", "popups", "downloads", the counts
     * "exceptions", "console_errors", "console_lines", "failures" and "external_failures", and
     * "images" [{data, mimeType}]. It may have "problem" (what went wrong outside any step),
     * "screenshot_note", "title", "url", "outline" and "fresh" (the page is new). */
    void (*done)(void *ctx, json_t *report, const struct error *err);
    void *ctx;
};

/* The spec is copied, but not what it points to. The result is valid until `done` has run. */
struct browser_test *browser_test_start(struct sandbox *box, const struct browser_test_spec *spec);
void browser_test_cancel(struct browser_test *test);
