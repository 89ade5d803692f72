/* An interpreter is a process that runs a language's driver: the script in drivers/ that takes
 * cells from the guest agent. A cell is the code of one job. docs/wire.md lists the lines that the
 * two exchange on the control socket.
 *
 * Theory of operation
 *
 *   IDLE --run--> RUNNING --finish--> IDLE
 *                 RUNNING --save--> SAVING --finish--> IDLE           (bash)
 *
 * If the process dies and has a standby (proc/standby.h), the standby becomes the process. It
 * shares the socket and the pipes, so the same struct goes on. Its driver says `resumed` when
 * ready:
 *
 *   IDLE    --roll back--> ROLLING_BACK --resume--> IDLE
 *                          ROLLING_BACK --run--> CELL_WAITING --resume--> RUNNING
 *   RUNNING --roll back--> UNDOING_CELL --resume--> IDLE
 *
 * A death with no standby leads from any state to DEAD, and the struct is freed. That is the only
 * way in which a started interpreter is freed, so killing one never invalidates a pointer at once.
 *
 *   - A cell gets exactly one of `done` and `exited`. After a death, `exited` waits until the
 *     rollback has succeeded or failed, so that the reply can say what became of the variables.
 *   - The control socket is read after the output pipes, and once more when the process dies. So
 *     `done` never overtakes the cell's output, and a death never overtakes `done`.
 *   - The cell's code can write to the control socket too. A line that does not fit the state is
 *     ignored, and SAVING and the rollback states time out. */
#pragma once

#include "guest/core/config.h"
#include "guest/exec/language.h"
#include "guest/exec/output/output_pipes.h"
#include "guest/exec/output/stdin_pipe.h"
#include "guest/proc/standby.h"

enum interpreter_state {
    INTERPRETER_IDLE,
    INTERPRETER_RUNNING,
    INTERPRETER_SAVING,       /* the cell has ended, and the driver is writing out its state */
    INTERPRETER_ROLLING_BACK, /* a copy is taking over from a process that had no cell */
    INTERPRETER_CELL_WAITING, /* the same, and a new cell is waiting in the socket */
    INTERPRETER_UNDOING_CELL, /* a copy is taking over from a process that died in a cell */
    INTERPRETER_DEAD,
};

enum interpreter_event {
    INTERPRETER_RUN,
    INTERPRETER_SAVE,
    INTERPRETER_FINISH,
    INTERPRETER_ROLL_BACK,
    INTERPRETER_RESUME,
    INTERPRETER_DIE,
};

/* Callbacks for a cell's owner. `done` or `exited` is the last. */
struct cell_events {
    void (*started)(void *ctx); /* from now on SIGINT reaches the cell */
    /* A text from the driver, which may come in parts. docs/wire.md lists the words. */
    void (*text)(void *ctx, const char *word, const char *bytes, size_t length);
    bool (*may_run)(void *ctx);     /* the driver has sent all its candidates for validation */
    bool (*needs_state)(void *ctx); /* if true, `done` waits until the state is saved */
    void (*done)(void *ctx, int exit_code);
    void (*exited)(void *ctx, int wait_status); /* after any rollback has succeeded or failed */
};

struct cell {
    const char *suffix; /* of its file, which tells the driver the language */
    struct buffer code, input;
    struct buffer to_merge; /* saved states; see drivers/bash/merge.sh */
    /* For this cell alone: its directory or NULL, and each NAME=VALUE with a NUL. */
    char *directory;
    struct buffer variables;
    bool wants_bundles;
    struct buffer settings; /* those and more, as the driver reads them; see docs/wire.md */
};

void cell_clear(struct cell *cell);

/* A memory image to continue from. */
struct image_source {
    const char *path;
    bool is_shared; /* verified and read-only, so it may be mapped */
    bool is_new;    /* another sandbox saved it */
};

struct interpreter_spec {
    const struct language *language;
    uint64_t tag;
    /* If set, this becomes the process's stdin, and the process runs one cell and exits. */
    struct stdin_pipe *input;
    bool terminal;                /* stdin, stdout and stderr are a terminal */
    const struct winsize *window; /* set if a person uses that terminal, not a model */
    int saved_state;              /* a state file to start from, or -1 */
    pid_t cwd_of;                 /* start in this process's directory, or 0 */
    const struct cell *only_cell; /* with `input`: it gives the process a directory and variables */
    const char *preload;          /* comma-separated modules, or NULL */
    file_trace_cb *accessed;      /* optional: is told of each file that the process looks at */
    const struct image_source *image; /* if set, the restorer runs in place of the driver */
};

struct interpreter {
    enum interpreter_state state; /* changed only by interpreter_transition */
    const struct language *language;
    char *program;
    char *start_image; /* the one that it was restored from, until that is verified */
    struct child_process process;
    struct output_pipes *pipes;
    bool once;       /* it runs one cell and exits */
    bool is_resting; /* it would miss nothing if stopped until the next line */

    /* Only for a driver that saves its state, which it does after each cell and at `exit`. */
    int saved_state;
    bool state_is_current; /* it was saved at the end of the latest cell */
    struct timer saving;   /* the timeout of INTERPRETER_SAVING */
    int exit_code;
    unsigned cells_started, cells_done;

    struct standby standby;
    struct rollback {
        struct timer deadline;
        bool from_checkpoint, from_image;
        int wait_status;
        struct buffer summary; /* the driver's description of what was undone */
        uint64_t cell;         /* the last cell whose effects remain */
    } rollback;

    /* Both are optional, and are called before a running cell gets `exited`. The interpreter is
     * freed after `died`. Without `rolled_back`, it keeps no standby. */
    void (*died)(struct interpreter *interpreter);
    void (*rolled_back)(struct interpreter *interpreter, bool in_cell);
    void (*saved)(struct interpreter *interpreter); /* optional: `saved_state` is new */
    /* Optional. The driver has forked a copy for a checkpoint, or has failed to if `pid` is 0. */
    void (*checkpointed)(struct interpreter *interpreter, pid_t pid);
    /* Set while `images_due` lines `image` await their answers. Only the last answer is passed on,
     * as the others are of earlier states. A death counts as the answer 0. */
    void (*imaged)(struct interpreter *interpreter, uint64_t reply);
    unsigned images_due;
    struct buffer refusal; /* why an image could not be written or restored */

    struct watch control;
    struct watch interrupts;  /* closed unless the language needs this socket */
    uint64_t interrupted_tag; /* gets SIGINT when the driver answers there; or 0 */
    struct buffer received;
    char text_word[16];
    size_t text_left;

    const struct cell_events *events; /* NULL between cells */
    void *ctx;
    uint64_t cell;
    const char *cell_suffix;
    bool cell_has_input, cell_has_settings;
};

/* Returns false, and leaves the state as it is, if the event cannot happen in that state. */
bool interpreter_transition(struct interpreter *interpreter, enum interpreter_event event);

struct interpreter *interpreter_start(const struct interpreter_spec *spec, struct error *err);

/* The interpreter must be IDLE or ROLLING_BACK. */
int interpreter_run(struct interpreter *interpreter, const struct cell *cell,
                    const struct cell_events *events, void *ctx, struct error *err);

/* Whether a cell has been sent whose owner has not yet had `done` or `exited`. */
bool interpreter_has_cell(const struct interpreter *interpreter);

bool interpreter_is_rolling_back(const struct interpreter *interpreter);

/* Whether the interpreter was started ahead of time, and has had no cell yet. */
bool interpreter_is_unused(const struct interpreter *interpreter);

/* Sends the driver one of the lines in docs/wire.md. */
void interpreter_send(struct interpreter *interpreter, const char *line);

/* Sends SIGINT or SIGKILL to the process that runs the cell, unless that has died already. */
void interpreter_signal(struct interpreter *interpreter, int number);

/* Signals the cell's other processes. If the driver takes interrupts through a socket, SIGINT is
 * delayed until it has answered there. */
void interpreter_signal_children(struct interpreter *interpreter, uint64_t tag, int number);

/* Empties a cell that is stopped before it has started. If the driver has not read the cell yet,
 * none of its code runs. */
void interpreter_withdraw_cell(struct interpreter *interpreter);

/* Blocks until the driver has saved the state that its last cell left. */
void interpreter_finish_saving(struct interpreter *interpreter, uint64_t timeout_ms);

/* Serves the interpreter once, for when the event loop has ended. False if its socket has closed.
 */
bool interpreter_poll(struct interpreter *interpreter, int timeout_ms);

/* Kills the process and its standby. The interpreter is freed once the process has been reaped. */
void interpreter_kill(struct interpreter *interpreter);

/* As interpreter_kill, but also stops reading the socket, which another interpreter takes over. */
void interpreter_disown(struct interpreter *interpreter);

/* What a checkpoint's copy needs in order to become an interpreter after its original is gone. */
struct checkpoint_handles {
    const struct language *language;
    char *program;
    int control; /* -1 if this holds nothing */
    struct output_pipes *pipes;
    unsigned cells_started, cells_done;
};

struct checkpoint_handles checkpoint_handles_take(const struct interpreter *interpreter);
void checkpoint_handles_clear(struct checkpoint_handles *handles);

/* Makes a new interpreter of the copy, in the state INTERPRETER_ROLLING_BACK. */
struct interpreter *interpreter_from_checkpoint(const struct checkpoint_handles *handles,
                                                struct standby *copy);

/* Starts an interpreter in that same state from an image. It dies if the image is refused. */
struct interpreter *interpreter_from_image(const struct language *language,
                                           const struct image_source *image, struct error *err);
