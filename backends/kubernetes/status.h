/* What a pod's status says of its start. */
#pragma once

#include "base/json.h"

enum pod_state {
    POD_UNSCHEDULED,
    POD_STARTING,
    POD_RUNNING,
    POD_FAILED,
};

/* Interprets a pod's status. Unless the pod is running, `why` says what it is waiting for, or why
 * it failed. */
enum pod_state pod_state_of(const json_t *status, const char *image, struct error *why);
