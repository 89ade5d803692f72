/* Builds the settings from the defaults, the command line and the config file, and checks them. */
#pragma once

#include "cli/options/flags.h"
#include "cli/options/settings.h"

/* `command` is one FOR_ bit. `argv` starts after the command's name, and ends with NULL. Call
 * settings_clear even if this fails. */
int settings_parse(struct settings *settings, unsigned command, char **argv, struct error *err);
void settings_clear(struct settings *settings);

/* What SIGHUP can change. */
struct reloaded_settings {
    struct quotas quotas;
    struct host_rules hosts; /* the caller clears them, even after a failure */
};

/* Reads a server's command line and config file again. It blocks. */
int settings_reload(const struct settings *running, struct reloaded_settings *out,
                    struct error *err);
