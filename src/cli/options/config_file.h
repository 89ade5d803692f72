/* Reads the --config file: a JSON object whose keys are flag names. */
#pragma once

#include "cli/options/settings.h"

#define CONFIG_VERSION 1

/* Applies the keys that are flags of this command. Flags in the set `given` were on the command
 * line, which takes precedence. */
int config_file_apply(struct settings *settings, unsigned command, const json_t *given,
                      struct error *err);
