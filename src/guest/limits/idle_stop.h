/* A sandbox that holds nothing but interpreters at rest need not be watched, if they cannot start
 * again unseen. So they are stopped until the next request. One that makes itself go on does so
 * with a SIGCHLD to the agent, which wakes the watchdog. */
#pragma once

#include <stdbool.h>

/* For the watchdog. True once every process has stopped, which takes a second try. */
bool idle_stop_try(void);

/* Lets them go on, before a request is served. */
void watchdog_resume_idle(void);
