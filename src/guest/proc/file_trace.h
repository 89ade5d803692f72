/* Finds the files that a child's main thread opens, lists or looks for, with ptrace. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* `path` is absolute. The system call has not run yet. */
typedef void file_trace_cb(const char *path, bool is_listed);

/* Handles a stop of a child that has asked to be traced, and lets it continue. */
void file_trace_continue(pid_t pid, int wait_status, file_trace_cb *accessed);
