/* The flags of a server on HTTP, checked together. */
#pragma once

#include "cli/options/settings.h"

/* It also fills in the endpoint, and where exposed ports listen. */
int http_flags_check(struct settings *settings, unsigned command, struct error *err);
