/* Refusing flags that cannot work, or would be unsafe, together. */
#pragma once

#include "cli/options/settings.h"

int conflicts_check_flags(const struct settings *settings, struct error *err);

/* Whether a sandbox could reach the server's own files. It needs the policy and the folders. */
int conflicts_check_files(const struct settings *settings, struct error *err);
