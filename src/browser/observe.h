/* What a page does while it is watched: its errors, failed requests and dialogs. Every list is
 * bounded; the counts are not. */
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

void observations_reset(struct observations *seen);
void observations_clear(struct observations *seen);
void observe(struct observations *seen, const char *method, json_t *params);
