/* Collects a page's errors, failed requests, dialogs and pop-ups from DevTools events. Each list
 * has a maximum length, but the counts include everything. */
#pragma once

#include "base/json.h"

struct observations {
    json_t *errors;          /* {text, stack, uncaught} */
    json_t *failed_requests; /* {url, method, status or error} */
    json_t *dialogs;         /* {type, message} */
    json_t *popups;          /* URLs */
    size_t exceptions, console_errors, failures;
    json_t *in_flight; /* by request id */
};

void observations_reset(struct observations *observed);
void observations_clear(struct observations *observed);

/* Takes any DevTools event, and ignores those of no interest. */
void observations_add(struct observations *observed, const char *method, json_t *params);
