/* The limit on processes. The kernel enforces it. This module counts the hits, and kills a fork
 * bomb that has outlived its job, which would keep anything else from starting. */
#pragma once

#include <stdbool.h>

/* Called by the watchdog, and before each job starts. */
void pid_limit_check(void);
