/* Another program that sandpit relies on, such as an engine's own client. It blocks. */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "os/timeout.h"

struct program {
    pid_t pid;
    int stream;              /* a socket that is its stdin and stdout */
    int errors;              /* a pipe */
    struct buffer complaint; /* the start of what came from there */
    struct patience patience;
    uint64_t began_ms;
    bool timed_out;
};

/* On PATH or in sbin, with links resolved; or NULL. The caller frees it. */
char *program_find(const char *name);
bool program_exists(const char *name);

/* `words` is an array of strings. Returns -1 with errno. End it even then. */
int program_start(struct program *program, const json_t *words, struct patience patience);

/* The same, and it gets `fd` as its descriptor 3. */
int program_start_with(struct program *program, const json_t *words, int fd,
                       struct patience patience);

/* The same, for one that meets hostile input: it has none of the server's secrets. */
int program_start_bare(struct program *program, const json_t *words, int fd,
                       struct patience patience);

/* Takes what has come from its stderr, without waiting. False once that has closed. */
bool program_is_running(struct program *program);

/* These two are false once it has closed its stream, or patience has run out. A line has no
 * newline, and nothing past it is read. */
bool program_write(struct program *program, const char *bytes, size_t length);
bool program_read_line(struct program *program, struct buffer *line, size_t most);

/* Gives it the input, and waits for it. Returns whether it succeeded. */
bool program_finish(struct program *program, const char *input, struct buffer *output);

/* From start to end, with no input. It takes the words. The error is `denied`, with the program's
 * last line, if it has run and failed. */
int program_run(json_t *words, struct patience patience, struct buffer *output, struct error *err);

/* Kills it, if need be. */
void program_end(struct program *program);
#define auto_program __attribute__((cleanup(program_end)))
