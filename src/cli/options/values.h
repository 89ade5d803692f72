/* A flag's value, from its text to its place in the settings. */
#pragma once

#include "cli/options/settings.h"

/* `*value` must last as long as the settings. It may be replaced by a tidier spelling. */
int value_apply(struct settings *settings, const struct flag *flag, const char **value,
                struct error *err);

/* The values of a repeatable flag. From now on it counts as given, even if there are none. */
json_t *value_list(struct settings *settings, const struct flag *flag);

/* A copy that lasts that long. */
const char *value_keep(struct settings *settings, const char *text);

/* NULL if there is none. */
const char *home_directory(void);
