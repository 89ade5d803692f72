/* Parses a flag's value and stores it in the settings. */
#pragma once

#include "cli/options/flags.h"
#include "cli/options/settings.h"

/* `*value` must live as long as the settings. It may be replaced by a normalised form. */
int value_apply(struct settings *settings, const struct flag *flag, const char **value,
                struct error *err);

/* The array of a repeatable flag's values, created if needed. The flag then counts as given, even
 * if the array stays empty. */
json_t *value_list(struct settings *settings, const struct flag *flag);

/* Returns a copy that lives as long as the settings. */
const char *value_keep(struct settings *settings, const char *text);

/* Returns NULL if the user has no home directory. */
const char *home_directory(void);
