/* Loads the code that `sandpit run` is to run, and works out its language. */
#pragma once

#include "cli/options/settings.h"

int script_load(const struct settings *settings, struct buffer *code, const char **language,
                struct error *err);
