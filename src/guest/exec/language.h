/* The languages that the agent runs, and their drivers. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct language {
    const char *name;
    const char *program, *package;
    const char *preferred;  /* a program in the workspace that is used if it is there, or NULL */
    const char *packages;   /* a folder in the home that the program reads as it starts, or NULL */
    const char *options[2]; /* for the program */
    const char *driver;     /* an embedded file; the others in its folder go with it */
    const char *suffix;

    bool compiled;    /* each cell is a process of its own, and `program` is the compiler */
    bool saves_state; /* so that a second interpreter can stand in for a busy one */
    bool has_standby;
    enum {
        VALIDATOR_NONE,
        VALIDATOR_GUEST,
        VALIDATOR_DRIVER,
    } validator;               /* who parses its code for validation */
    bool always_rests;         /* between cells; another driver may say when it does */
    bool needs_interrupt_pipe; /* SIGINT alone does not reach a busy cell */
};

#define LANGUAGE_COUNT 6
extern const struct language languages[LANGUAGE_COUNT];

const struct language *language_find(const char *name);

/* The path of its interpreter or compiler, or NULL with `err` set. The caller frees it. */
char *language_locate(const struct language *language, struct error *err);

/* Whether an interpreter that was started in an empty sandbox would still start the same. */
bool language_is_unchanged(const struct language *language, const char *program);

/* Writes those of its driver's files that are missing. Returns -1 and sets errno. */
int language_install(const struct language *language);

/* The same, but only after a quick look has shown that code has removed them. */
int language_repair(const struct language *language);
