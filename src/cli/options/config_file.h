/* The file that --config names: a JSON object whose keys are flags. */
#pragma once

#include "cli/options/settings.h"

#define CONFIG_VERSION 1

/* Applies the keys that are flags of this command, other than those in the set `given`. */
int config_file_apply(struct settings *settings, unsigned command, const json_t *given,
                      struct error *err);
