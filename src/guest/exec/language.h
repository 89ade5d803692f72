/* The languages that the guest agent runs, and their drivers. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* A language's manifest: all that the guest agent knows about it. */
struct language {
    const char *name;
    const char *suffix;  /* of a cell's file */
    const char *runs_in; /* the language whose interpreter, and all that follows, it shares */

    /* The toolchain. All but `program` and `package` may be NULL. */
    const char *program;   /* looked for on PATH */
    const char *preferred; /* a program in the workspace to use if it exists */
    const char *fallback;  /* where the language's own installer puts it, off PATH */
    const char *package;   /* the Debian package to suggest if it is missing */
    const char *packages;  /* a directory in the home that is read at startup */
    const char *cache;     /* a directory in the home for what the compiler can reuse */

    const char *driver;     /* an embedded file, installed with the rest of its directory */
    const char *options[2]; /* for the program */
    bool starts_in_shell;   /* /bin/sh runs the driver, and passes it the program and the cache */

    bool compiled;    /* each cell is a process of its own, and `program` is the compiler */
    bool saves_state; /* so a second interpreter can replace a busy one */
    bool has_standby;
    enum {
        VALIDATOR_NONE,
        VALIDATOR_GUEST,
        VALIDATOR_DRIVER,
    } validator;               /* who parses the code for validation */
    bool always_rests;         /* between cells; other drivers may say `resting` */
    bool only_closes_files;    /* after a restore, it cannot move a handle to the new file */
    bool needs_interrupt_pipe; /* SIGINT alone does not reach a busy cell */
    bool sends_bundles;        /* if a cell asks, its results are lines of JSON */
    bool is_internal;          /* it is not offered to a model */

    /* A context is a copy of a language's manifest, which gives it an interpreter of its own. */
    char *context, *directory; /* its name, and where that starts */
};

#define LANGUAGE_COUNT 12
#define MAX_CONTEXTS 32
#define LANGUAGE_SLOTS (LANGUAGE_COUNT + MAX_CONTEXTS)
extern const struct language languages[LANGUAGE_COUNT];

const struct language *language_find(const char *name);

/* The languages, and then the slots for contexts. */
const struct language *language_in_slot(size_t slot);
size_t language_slot(const struct language *language);

/* Returns NULL if there is no such context. */
const struct language *language_find_context(const char *name);

/* The slot must be free: it has no name, and no job refers to it. */
const struct language *language_add_context(size_t slot, const struct language *base,
                                            const char *name, const char *directory);
void language_remove_context(const struct language *context);

/* The language whose interpreter runs this one's cells; usually itself. */
const struct language *language_runner(const struct language *language);

/* The path of the interpreter or compiler, or NULL with `err` set. The caller frees it. */
char *language_locate(const struct language *language, struct error *err);

/* Whether an interpreter that was started ahead of time, in an empty sandbox, is the same as one
 * that would be started now. */
bool language_is_unchanged(const struct language *language, const char *program);

/* Writes any of the driver's files that are missing. Returns -1 with errno on failure. */
int language_install(const struct language *language);

/* As language_install, but quicker: it does nothing if the driver's main file is intact. */
int language_repair(const struct language *language);
