/* What `sandpit run` is to run: its code, and in which language. */
#pragma once

#include "cli/options/settings.h"

int script_load(const struct settings *settings, struct buffer *code, const char **language,
                struct error *err);
