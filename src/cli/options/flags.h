/* The flags, as one table that parsing, config files and --help all read. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Which commands take a flag. */
enum {
    FOR_SERVE = 1 << 0,
    FOR_RUN = 1 << 1,
    FOR_DOCTOR = 1 << 2,
    FOR_CONFIG = 1 << 3,
    FOR_LS = 1 << 4,
    FOR_GC = 1 << 5,
    FOR_AUDIT = 1 << 6,
    FOR_USAGE = 1 << 7,
    FOR_IMAGE = 1 << 8,
    FOR_SHELL = 1 << 9,

    FOR_SERVERS = FOR_SERVE | FOR_CONFIG,
    FOR_RUNNERS = FOR_SERVERS | FOR_RUN | FOR_SHELL,
    FOR_QUERIES = FOR_AUDIT | FOR_USAGE,
    FOR_EVERY = 0x3ff,
};

enum flag_kind {
    FLAG_SWITCH,
    FLAG_TEXT,
    FLAG_PATH,
    FLAG_CHOICE, /* an enum, in the order of the words of its `value_name` */
    FLAG_WORD,   /* the same, kept as the word */
    FLAG_SECONDS,
    FLAG_COUNT,
    FLAG_NUMBER,
    FLAG_BACKENDS, /* these three take a list with commas */
    FLAG_MODULES,  /* these four may be repeated */
    FLAG_RULES,
    FLAG_TEXTS,
    FLAG_PATHS,
};

struct flag {
    const char *name, *short_name;
    unsigned commands;
    enum flag_kind kind;
    size_t offset; /* in struct settings */
    const char *value_name, *default_value, *help;
    double min, max;
};

/* Ends with a NULL name. */
extern const struct flag flag_table[];

/* If none of these commands has it, `nearest` is the name that was likely meant. */
const struct flag *flag_find(unsigned commands, const char *name, const char **nearest);

void flags_print(unsigned command);
