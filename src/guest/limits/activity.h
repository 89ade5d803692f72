/* Tracks when the sandbox's processes last did real work, so that the server does not stop a busy
 * sandbox as idle. Output, network data and CPU time count. The little CPU that a server uses while
 * it waits for requests does not. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A process has printed, or has sent or received network data. */
void activity_note(void);

/* Takes the CPU time that the sandbox's processes have used so far. */
void activity_note_cpu(uint64_t total_ms);

/* Excludes the browser's processes, because a page that a test left open may animate for ever. */
void activity_ignore_tag(uint64_t tag);
bool activity_ignores(pid_t pid);

/* Sends the `activity` event, which says how long the sandbox has been quiet. */
void activity_report(uint64_t idle_timeout_ms);
