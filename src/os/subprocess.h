/* Another program that sandpit relies on, such as an engine's own client. It blocks. */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "os/timeout.h"

struct subprocess {
    pid_t pid;
    int stream;              /* a socket that is its stdin and stdout */
    int errors;              /* a pipe */
    struct buffer complaint; /* the start of what came from there */
    struct timeout timeout;
    uint64_t began_ms;
    bool timed_out;
};

/* On PATH or in sbin, with links resolved; or NULL. The caller frees it. */
char *subprocess_find(const char *name);
bool subprocess_exists(const char *name);

/* `words` is an array of strings. Returns -1 with errno. End it even then. */
int subprocess_start(struct subprocess *program, const json_t *words, struct timeout timeout);

/* The same, and it gets `fd` as its descriptor 3. */
int subprocess_start_with(struct subprocess *program, const json_t *words, int fd,
                          struct timeout timeout);

/* The same, for one that meets hostile input: it has none of the server's secrets. */
int subprocess_start_bare(struct subprocess *program, const json_t *words, int fd,
                          struct timeout timeout);

/* Takes what has come from its stderr, without waiting. False once that has closed. */
bool subprocess_is_running(struct subprocess *program);

/* These two are false once it has closed its stream, or patience has run out. A line has no
 * newline, and nothing past it is read. */
bool subprocess_write(struct subprocess *program, const char *bytes, size_t length);
bool subprocess_read_line(struct subprocess *program, struct buffer *line, size_t most);

/* Gives it the input, and waits for it. Returns whether it succeeded. */
bool subprocess_finish(struct subprocess *program, const char *input, struct buffer *output);

/* From start to end, with no input. It takes the words. The error is `denied`, with the program's
 * last line, if it has run and failed. */
int subprocess_run(json_t *words, struct timeout timeout, struct buffer *output, struct error *err);

/* Kills it, if need be. */
void subprocess_end(struct subprocess *program);
#define auto_subprocess __attribute__((cleanup(subprocess_end)))
