/* Runs an external program, such as a container engine's CLI. These functions block, so do not call
 * them on the event loop. */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "os/timeout.h"

struct subprocess {
    pid_t pid;
    int stream;                /* a socket connected to its stdin and stdout */
    int errors;                /* a pipe from its stderr */
    struct buffer stderr_text; /* the first 4 KiB of its stderr */
    struct timeout timeout;
    uint64_t began_ms;
    bool timed_out;
};

/* Searches PATH and the sbin directories. Returns the resolved path, which the caller frees, or
 * NULL. */
char *subprocess_find(const char *name);
bool subprocess_exists(const char *name);

/* `args` is argv as a JSON array of strings. Returns -1 with errno on failure. Call subprocess_end
 * even then. */
int subprocess_start(struct subprocess *child, const json_t *args, struct timeout timeout);

/* Like subprocess_start, and passes `fd` to the child as descriptor 3. */
int subprocess_start_with(struct subprocess *child, const json_t *args, int fd,
                          struct timeout timeout);

/* Like subprocess_start_with, for a child that handles hostile input. Its environment has only PATH
 * and LD_LIBRARY_PATH, and so none of the server's secrets. */
int subprocess_start_bare(struct subprocess *child, const json_t *args, int fd,
                          struct timeout timeout);

/* Collects pending stderr without blocking. Returns false once the child has closed its stderr. */
bool subprocess_is_running(struct subprocess *child);

/* Both return false if the child closes its stream or the timeout expires. subprocess_read_line
 * strips the newline, and consumes nothing after it. */
bool subprocess_write(struct subprocess *child, const char *bytes, size_t length);
bool subprocess_read_line(struct subprocess *child, struct buffer *line, size_t limit);

/* Sends `input`, collects stdout and waits for the child. Returns true if it exited with status
 * 0. */
bool subprocess_finish(struct subprocess *child, const char *input, struct buffer *output);

/* Runs a program to completion with no input, and takes the reference to `args`. If the program
 * runs but fails, the error is ERR_DENIED with the last line of its stderr. */
int subprocess_run(json_t *args, struct timeout timeout, struct buffer *output, struct error *err);

/* Kills the child's process group unless the child has been reaped, and frees everything. */
void subprocess_end(struct subprocess *child);
#define auto_subprocess __attribute__((cleanup(subprocess_end)))
