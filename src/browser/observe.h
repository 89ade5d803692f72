/* Collects a page's errors, console output, failed requests, dialogs and new tabs from DevTools
 * events. Each list has a maximum length, but the counts include everything. */
#pragma once

#include "base/json.h"

#define OBSERVED_MAX_CONSOLE 30

struct observations {
    json_t *errors;          /* {text, stack, uncaught} */
    json_t *console;         /* the last lines that are not errors */
    json_t *failed_requests; /* {url, method, status or error} */
    json_t *dialogs;         /* {type, message} */
    json_t *popups;          /* URLs */
    size_t exceptions, console_errors, console_lines, failures;
    size_t external_failures; /* those of `failures` that went to another host */
    json_t *in_flight;        /* by request id: {sent_ms, session, loader, url, method, brings} */
    uint64_t last_arrival_ms; /* of code or data */
};

void observations_reset(struct observations *observed);
void observations_clear(struct observations *observed);

/* Takes any DevTools event, and ignores those of no interest. */
void observations_add(struct observations *observed, const char *session, const char *method,
                      json_t *params);

/* A session that has ended does not report the end of its requests. */
void observations_drop_requests(struct observations *observed, const char *session);

/* What the page is waiting for, or has only just received: "code" (a document or a script), "data",
 * or NULL. */
const char *observations_loading(const struct observations *observed);

/* The URLs of the code and data that have not arrived. */
json_t *observations_list_pending(const struct observations *observed);

/* True if the URL is on another host than the sandbox. */
bool browser_url_is_external(const char *url);
