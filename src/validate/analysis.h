/* Static analysis of shell code for hazards. lexer.c reads words, shell.c parses commands, and
 * commands.c checks each one. */
#pragma once

#include "validate/findings.h"

/* Where data came from. Taint propagates through pipes, substitutions and variables. */
enum taint {
    TAINT_DOWNLOAD = 1 << 0,
    TAINT_DECODED = 1 << 1,
    TAINT_SOCKET = 1 << 2,
    TAINT_SHELL = 1 << 3, /* the output of a shell that runs its stdin */
    TAINT_ECHO = 1 << 4,  /* the text is known, and is in `echoed` */
};

/* Placeholders in a word for a command substitution and a process substitution. */
#define UNKNOWN_TEXT "$_"
#define PIPE_PATH "/dev/fd/63"

struct word {
    const char *text; /* unquoted; a variable appears as `$NAME` */
    unsigned taint;   /* 0 unless the word is only expansions, after an optional NAME= */
    enum word_role {
        WORD_ARGUMENT,
        WORD_INPUT_FILE,
        WORD_OUTPUT_FILE,
        WORD_INPUT_TEXT,
        WORD_INPUT_DESCRIPTOR,
    } role;
};

struct command {
    const struct word *words, *redirections; /* each list ends with a NULL text */
    unsigned input;
    uint64_t line;
};

/* The state of one analysis. Only `findings` needs to be initialized; the rest starts as zero. */
struct analysis {
    struct findings *findings;
    bool is_on_one_line; /* newlines in the text are not lines of the source file */
    json_t *variables;   /* the taint of each tainted variable */
    struct buffer echoed;
    bool has_socket; /* the shell has opened a socket through /dev/tcp or /dev/udp */
    unsigned nesting, scripts;
};

void analysis_clear(struct analysis *analysis);

/* Analyses a script that starts at `line`. Accepts any text, and takes time proportional to its
 * length. */
void analysis_script(struct analysis *analysis, const char *text, uint64_t line);

/* Checks one simple command, and returns the taint of its output. */
unsigned analysis_command(struct analysis *analysis, const struct command *command);
