/* Running code. Each run is a job, with an id by which it can be awaited or stopped later.
 *
 * Output is a series of chunks (wire/protocol.h), and comes in one of two ways. api_exec and
 * api_wait return what has accumulated, cut to a size, and the guest keeps the rest in a log.
 * api_exec_stream delivers all of it as it is printed, no faster than the caller consumes it. */
#pragma once

#include "api/network.h"
#include "api/pictures.h"
#include "validate/findings.h"

struct exec_request {
    const char *language;
    struct bytes code, input;
    const char *cwd;        /* for this job alone, like `env`; or NULL */
    json_t *env;            /* an object of strings, or NULL */
    uint64_t timeout_ms;    /* 0 for none */
    bool background;        /* in a process of its own, with stdin left open */
    bool tty;               /* on a terminal */
    uint16_t rows, columns; /* of a streamed job's terminal */
    bool reset;             /* in a fresh interpreter */

    /* The rest are for a streamed job. With a context, it is a cell in a lasting interpreter: the
     * language's usual one for "", and otherwise one of that name, which starts in `context_cwd`.
     * Python's result is then a line of JSON for each value that the cell shows, and other
     * languages' pictures are fetched. */
    const char *context, *context_cwd;
    void (*began)(void *ctx, uint32_t pid, uint32_t cell_number); /* optional */
};

/* When to call back although the job is still running, and with how much. */
struct wait_options {
    uint64_t wait_ms;
    uint64_t queue_wait_ms; /* if not 0, replaces wait_ms while the job is behind a slow one */
    struct bytes until;     /* text to wait for, if not empty */
    bool until_quiet;       /* for a job on a terminal: until it seems to wait for input */
    size_t max_output;      /* 0 for the server's --max-output */
    bool with_pictures;     /* fetch those that the job has made */
    /* Optional. Gets the latest line from time to time, as chunks. */
    void (*progress)(void *ctx, const struct buffer *chunks);
};

struct exec_result {
    const char *job_id;
    struct job_reply reply;
    enum variables_state variables; /* as the reply has it, or lost if the sandbox restarted */
    bool may_outlive_call;          /* the job or its children may still run, so the id matters */
    const struct buffer *output;    /* chunks; empty for a streamed job */
    struct findings findings;
    /* Empty for a streamed job, whose caller takes them when it has shown the output. */
    struct network_failures network_failures;
    const struct limits *limits; /* the sandbox's, for reply.limits_hit */
    uint64_t disk_share_mb;      /* what --quota-disk leaves it, if that is less; otherwise 0 */
    size_t picture_count;
    const struct picture *pictures;
};

typedef void api_exec_cb(void *ctx, const struct exec_result *result, const struct error *err);

/* If the operation is cancelled or fails, the job is stopped, as nobody would learn its id. */
void api_exec(struct operation *op, const struct exec_request *request,
              const struct wait_options *wait, api_exec_cb *done, void *ctx);

struct wait_request {
    const char *job_id;
    struct bytes input; /* is sent first */
    bool close_input;
};

void api_wait(struct operation *op, const struct wait_request *request,
              const struct wait_options *wait, api_exec_cb *done, void *ctx);

/* Runs a job in a process of its own, and calls `done` when it has ended. `output` gets the chunks,
 * cut at any byte, and must be followed by operation_consumed. */
void api_exec_stream(struct operation *op, const struct exec_request *request,
                     void (*output)(void *ctx, const char *bytes, size_t length), api_exec_cb *done,
                     void *ctx);

/* These three act on the operation's streamed job while it runs. Feed one piece at a time: `done`
 * runs when the job's stdin has taken it, and fails if that is closed or the job has ended. */
void api_feed(struct operation *op, struct bytes input, bool close_input, api_done_cb *done,
              void *ctx);
void api_resize(struct operation *op, uint16_t rows, uint16_t columns);
void api_signal(struct operation *op, int number, api_done_cb *done, void *ctx);

/* Ends a context's interpreter and its cells. */
void api_end_context(struct operation *op, const char *language, const char *context,
                     api_done_cb *done, void *ctx);

struct stop_result {
    bool sandbox_is_stopped; /* a limit keeps it from running, so it has no jobs */
    struct stop_reply reply;
};

/* Stops a job and everything that it started. For an OPERATION_KILL. */
typedef void api_stop_cb(void *ctx, const struct stop_result *result, const struct error *err);
void api_stop_job(struct operation *op, const char *job_id, api_stop_cb *done, void *ctx);
