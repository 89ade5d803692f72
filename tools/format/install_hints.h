/* Notes on output which shows that a program is missing, or that isolation kept one from being
 * installed. */
#pragma once

#include "mcp/call.h"

/* `output` must be masked already, since a note repeats the program's name. */
void install_hints_add(struct call *call, const char *output);
