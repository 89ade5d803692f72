/* A line on stderr that says what a command is waiting for, and for how long. It appears only on a
 * terminal, and not for quick work. */
#pragma once

#include "base/error.h"

PRINTF_LIKE(1) void progress_show(const char *format, ...);

/* Call it before any output other than log_line's. */
void progress_clear(void);
