/* The operator's log as JSON lines on stderr, for a log collector. */
#pragma once

#include "base/json.h"

/* Switches log_line to JSON output. */
void json_log_start(void);
bool json_log_is_on(void);

/* Logs `fields` with a timestamp added. Takes the reference. */
void json_log(json_t *fields);
