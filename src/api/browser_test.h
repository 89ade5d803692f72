/* Testing a page in the sandbox's own Chromium. */
#pragma once

#include "api/network.h"

struct browser_request {
    const char *url; /* or a file's path; with `port`, a path on that server; may be NULL */
    uint16_t port;
    json_t *steps;       /* [{action, target, value}], which go to the page as they are; or NULL */
    int width, height;   /* 0 for the default */
    const char *device;  /* "desktop" or "mobile"; NULL for the kept page's, or else a desktop */
    bool full_page;      /* screenshots show more than the viewport */
    bool screenshot;     /* of the final page */
    bool keep_session;   /* go on with the last test's page */
    uint64_t timeout_ms; /* 0 for the default, under which most steps have a shorter one */
    size_t max_outline;
};

struct browser_result {
    bool passed;
    json_t *report; /* what the page did, as browser/steps.h describes; the callee may change it */
    struct network_failures network_failures;
};

typedef void api_browser_cb(void *ctx, const struct browser_result *result,
                            const struct error *err);
void api_browser_test(struct operation *op, const struct browser_request *request,
                      api_browser_cb *done, void *ctx);
