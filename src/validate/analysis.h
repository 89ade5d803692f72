/* The review of one piece of code: shell.c reads commands, and commands.c judges each. */
#pragma once

#include "validate/findings.h"

/* Where bytes have come from. It follows them through pipes, substitutions and variables. */
enum taint {
    TAINT_DOWNLOAD = 1 << 0,
    TAINT_DECODED = 1 << 1,
    TAINT_SOCKET = 1 << 2,
    TAINT_SHELL = 1 << 3, /* one that takes commands from its input */
    TAINT_ECHO = 1 << 4,  /* it is the review's `echoed` */
};

/* What a word has in place of a command's output, and of a process substitution. */
#define UNKNOWN_TEXT "$_"
#define PIPE_PATH "/dev/fd/63"

struct word {
    const char *text; /* without its quotes; a variable is `$NAME` */
    unsigned taint;   /* only if it is nothing but expansions, or NAME= and those */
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

/* Set `findings`, and zero the rest. */
struct review {
    struct findings *findings;
    bool is_on_one_line; /* newlines in the text are none of the code's */
    json_t *variables;   /* the taints of those that have one */
    struct buffer echoed;
    bool has_socket; /* a descriptor of the shell is one */
    unsigned nesting, scripts;
};

void review_clear(struct review *review);

/* Takes any text, in time that grows with its length. `line` is where it starts. */
void review_script(struct review *review, const char *text, uint64_t line);

/* Returns the taint of its output. */
unsigned review_command(struct review *review, const struct command *command);
