/* Shows a patch to a person: in colour and through the pager on a terminal, and otherwise exactly
 * as it is. */
#pragma once

#include <stdbool.h>

/* Copies the file from its start to stdout. On a terminal, `heading` comes first, and no control
 * character gets through. Otherwise `heading` goes to stderr. Returns -1 with errno. */
int pager_show(const char *heading, int file, bool is_patch);
