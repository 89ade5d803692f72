/* A status line on stderr that shows what a command is waiting for, and for how long. It appears
 * only on a terminal, and only after a short delay. */
#pragma once

#include "base/error.h"

PRINTF_LIKE(1) void progress_show(const char *format, ...);

/* Call this before any output other than log_line's. */
void progress_clear(void);
