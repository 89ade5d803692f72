/* The limit on processes. The kernel enforces it; this notices, and clears away a fork bomb that
 * has outlived its call, beside which nothing else could start. */
#pragma once

#include <stdbool.h>

/* For the watchdog, and before a job starts. */
void pid_limit_check(void);
