/* A scan of a large tree, such as a container's system, is so slow that a process could write many
 * times the disk limit meanwhile. So processes that may have passed the limit wait for the scan. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef uint64_t bytes_written_fn(pid_t pid);

/* Call this when a scan starts. */
void fast_writers_mark(bytes_written_fn *written_by);

/* If the processes together have written more than `room` bytes since the mark, stops those that
 * wrote much of it, and returns true. */
bool fast_writers_pause(bytes_written_fn *written_by, uint64_t room);

/* Does nothing while the sandbox is frozen, so call it again after that. */
void fast_writers_resume(void);
