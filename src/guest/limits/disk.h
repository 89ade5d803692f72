/* The disk limit. No ordinary user can have a quota, so this watches: when the file system's free
 * space has fallen by all that the sandbox had left, it measures the sandbox's files. Over the
 * limit, whoever goes on writing is killed. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Returns how many milliseconds it can be left alone. */
uint64_t disk_check(void);

/* While it is over the limit: looks whether files have been deleted. */
void disk_recheck_if_over(void);

/* About how much more may be written. */
uint64_t disk_room(void);

/* For what the agent itself is about to write. */
int disk_check_room(uint64_t bytes, struct error *err);
void disk_note_written(uint64_t bytes);

/* The files have changed in a way that it could not follow. */
void disk_forget(void);

/* For a new sandbox, whose first call then need not wait for a measure. */
void disk_begin_empty(void);
