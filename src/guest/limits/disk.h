/* The disk limit. An unprivileged user cannot set a quota, so this polls the file system's free
 * space. When that has fallen by as much as the sandbox had left, the sandbox's files are measured.
 * Over the limit, processes that keep writing are killed. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "os/du.h"

/* The limit is the lower of these two. A quota of 0 is none. */
void disk_set_limit(uint64_t bytes);
void disk_set_quota(uint64_t bytes);

/* Starts a scan, unless a large tree has just had one. The second function returns false while a
 * scan is under way, and then gives the previous one's result. */
void disk_measure(void);
bool disk_read_measurement(uint64_t *bytes);

/* Enforces the limit. Returns how many milliseconds may pass before the next check. */
uint64_t disk_check(void);

/* If the sandbox is over the limit, measures again, in case files have been deleted. */
void disk_recheck_if_over(void);

/* Roughly how many more bytes may be written. */
uint64_t disk_available(void);

/* The same, but it scans only if the sandbox may be more than half full. */
uint64_t disk_estimate_available(void);

/* For the guest agent's own writes: call the first before one, and the second after it. */
int disk_require_space(uint64_t bytes, struct error *err);
void disk_note_written(uint64_t bytes);

/* Discards the last measurement, after a change that free space does not reflect. */
void disk_invalidate(void);

/* From now on, also counts what has changed in the system. Those files have copies in `mirror`, a
 * path among the sandbox's files, and count only once. */
void disk_include_system(const char *mirror, struct du_changes changes);

/* Declares the sandbox empty, so that its first call need not wait for a scan. */
void disk_begin_empty(void);
