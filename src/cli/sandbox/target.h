/* The sandbox that a command names. */
#pragma once

#include "cli/options/settings.h"
#include "control/client.h"

/* Clear the target even after a failure. */
int target_open(struct control_target *target, const struct settings *settings,
                const char *id_or_name, struct error *err);

/* Logs the error, and returns the exit code: 2 for a mistake in the arguments, and otherwise 1. */
int target_report_failure(const struct error *err);
