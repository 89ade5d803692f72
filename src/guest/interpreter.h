/* One process that runs a language's driver, and the agent's exchange with it. */
#pragma once

#include "base/buffer.h"
#include "guest/guest.h"
#include "guest/loop.h"
#include "guest/process.h"
#include "guest/tap.h"

/* What becomes of a cell. Its owner hears these until `done` or `exited`. */
struct cell_events {
    void (*started)(void *ctx); /* from now on SIGINT reaches the cell */
    /* The word is "result", "traceback", "name" or "message". Long text comes in parts. */
    void (*text)(void *ctx, const char *word, const char *bytes, size_t length);
    void (*done)(void *ctx, int exit_code);
    void (*exited)(void *ctx, int wait_status);
};

struct cell {
    struct buffer code, input;
    struct buffer to_merge; /* saved states; see drivers/merge.sh */
};

void cell_clear(struct cell *cell);

struct interpreter_plan {
    const struct language *language;
    uint64_t tag;
    bool once;    /* it runs one cell and exits */
    int stdin_fd; /* -1 for none */
    int state;    /* a saved state to go on from, or -1 */
    pid_t beside; /* start in this process's folder, or 0 */
};

struct interpreter {
    const struct language *language;
    struct process process;
    struct tap *tap;
    bool once;

    /* A driver that can save its state does so after each cell, and at `exit`. */
    int state;
    bool state_is_current; /* it was saved at the end of the latest cell */
    unsigned cells_run;

    /* Optional. Called before a running cell hears `exited`; the interpreter is then freed. */
    void (*died)(struct interpreter *interpreter);

    struct watch control;
    struct buffer inbox;
    char text_word[16];
    size_t text_left;

    const struct cell_events *events; /* NULL between cells */
    void *ctx;
    uint64_t cell;
};

struct interpreter *interpreter_start(const struct interpreter_plan *plan, struct error *err);

int interpreter_run(struct interpreter *interpreter, const struct cell *cell,
                    const struct cell_events *events, void *ctx, struct error *err);

/* Asks an idle interpreter to reap children that were killed under it. */
void interpreter_tidy(struct interpreter *interpreter);

/* Kills it; it is freed once it has been reaped. */
void interpreter_kill(struct interpreter *interpreter);
