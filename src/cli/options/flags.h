/* The table of flags, which drives the command line, the config file and --help. */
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
    FOR_DIFF = 1 << 10,
    FOR_APPLY = 1 << 11,
    FOR_LOGS = 1 << 12,
    FOR_CP = 1 << 13,
    FOR_ALLOW = 1 << 14,
    FOR_STOP = 1 << 15,
    FOR_RM = 1 << 16,
    FOR_UI = 1 << 17,

    FOR_SERVERS = FOR_SERVE | FOR_CONFIG,
    FOR_RUNNERS = FOR_SERVERS | FOR_RUN | FOR_SHELL,
    FOR_QUERIES = FOR_AUDIT | FOR_USAGE,
    FOR_CHANGES = FOR_DIFF | FOR_APPLY,
    FOR_ONE_SANDBOX = FOR_SHELL | FOR_CHANGES | FOR_LOGS | FOR_CP | FOR_ALLOW | FOR_STOP | FOR_RM,
    /* These start a stopped sandbox for a moment, on whichever backend has it. */
    FOR_VISITORS = FOR_CHANGES | FOR_GC | FOR_CP | FOR_RM | FOR_UI,
    FOR_EVERY = 0x3ffff,
};

enum flag_kind {
    FLAG_SWITCH,
    FLAG_TEXT,
    FLAG_PATH,
    FLAG_CHOICE, /* stored as an index into the "|"-separated words of `value_name` */
    FLAG_WORD,   /* like FLAG_CHOICE, but stored as the word */
    FLAG_SECONDS,
    FLAG_COUNT,
    FLAG_NUMBER,
    FLAG_BACKENDS, /* this and the next two take a comma-separated list */
    FLAG_MODULES,  /* this and the rest may be repeated */
    FLAG_RULES,
    FLAG_TEXTS,
    FLAG_PATHS,
};

struct flag {
    const char *name, *short_name;
    unsigned commands;
    enum flag_kind kind;
    size_t offset; /* of the value in struct settings */
    const char *value_name, *default_value, *help;
    double min, max;
};

/* Ends with a NULL name. */
extern const struct flag flag_table[];

/* Finds a flag of any of these commands. If there is none, sets `nearest` to a near name, or NULL.
 */
const struct flag *flag_find(unsigned commands, const char *name, const char **nearest);

void flags_print(unsigned command);
