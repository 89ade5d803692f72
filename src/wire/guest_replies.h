/* Decodes the guest agent's replies, and the reports that end a transfer, into typed structs.
 * docs/wire.md lists the requests.
 *
 * The guest is hostile, so nothing else in the server reads a reply's JSON. After decoding, every
 * enum is in range, every count fits its array, every offset lies within its body, and every job id
 * is well formed. Other strings are valid UTF-8 without a NUL and no longer than a frame, but may
 * say anything. The structs borrow from the JSON and the body, which must outlive them.
 *
 * A decoder that returns false has found something that no honest guest sends, and the caller ends
 * the sandbox. The others take any JSON, or NULL, and fill in defaults. */
#pragma once

#include "text/encoding.h"
#include "wire/picture_format.h"
#include "wire/protocol.h"

#define REPLY_MAX_FINDINGS 16
#define REPLY_MAX_PROCESSES 40
#define REPLY_MAX_PORTS 10

/* A list that is decoded one item at a time, by the function that its declaration names. */
struct reply_list {
    const json_t *items; /* NULL if the reply has no such list */
    size_t length;
    uint64_t total; /* exceeds `length` if the sender left some out */
};

/* `total_key` may be NULL. */
struct reply_list reply_list_of(const json_t *object, const char *key, const char *total_key);

/* Jobs: "run", "wait" and "stop" */

enum exec_status {
    EXEC_OK,
    EXEC_ERROR,
    EXEC_TIMEOUT,
    EXEC_KILLED,
    EXEC_OUT_OF_MEMORY,
    EXEC_CRASHED,
    EXEC_RUNNING,
    EXEC_REJECTED,
    EXEC_STATUSES,
};
extern const char *const exec_status_names[EXEC_STATUSES];

enum variables_state {
    VARIABLES_KEPT,
    VARIABLES_ROLLED_BACK,
    VARIABLES_LOST,
    VARIABLES_STATES,
};
extern const char *const variables_state_names[VARIABLES_STATES];

/* What became of the variables of a job's interpreter. */
struct variables_report {
    enum variables_state state;
    bool lost_before;     /* the interpreter had died before the job began */
    bool own_process;     /* the job shared no interpreter */
    bool with_sandbox;    /* the job ended because the sandbox stopped */
    const char *rollback; /* the driver's description of what was undone, or NULL */
    /* For Python's or bash's first cell after a stop, one of these may be set. */
    const char *resumed;     /* what did not come back with the variables, perhaps empty */
    const char *not_resumed; /* why the variables are gone */
    bool has_rolled_back_to;
    uint64_t rolled_back_to; /* the number of the last cell that still counts */
    const char *beside;      /* the job that kept the first shell busy, or NULL */
};

/* Where the complete output was saved in the sandbox. */
struct output_log {
    bool is_named;      /* the reply mentions a log, usable or not */
    const char *path;   /* NULL if it could not be saved */
    bool is_incomplete; /* it was cut at JOB_LOG_LIMIT */
    const char *error;  /* why there is no `path` */
    const char *start;  /* with an error: a file that has the start of the output, or NULL */
};

struct job_reply {
    enum exec_status status;
    bool has_exit_code;
    uint64_t exit_code;
    int signal; /* 0 for none */
    uint64_t duration_ms;
    const char *interpreter;                        /* its path, or NULL */
    const char *exception_name, *exception_message; /* both NULL without an exception */
    struct variables_report variables;

    bool truncated, not_utf8, redrawn; /* how the output differs from the log */
    struct output_log log;
    bool has_earlier_log;
    struct output_log earlier_log; /* of what was printed between jobs */

    bool from_record;          /* the job had ended before this request */
    bool by_restore;           /* a snapshot's restore ended it */
    bool left_running;         /* processes that it started are still alive */
    bool until_seen;           /* the awaited text was printed */
    const char *queued_behind; /* a job's id, or NULL */
    const char *stop_cause;    /* "idle", "lifetime" or "user" if that stopped it, or NULL */
    bool limits_hit[LIMIT_KINDS];

    struct reply_list notes; /* reply_string; at most MAX_NOTES bytes in all */
    size_t finding_count;
    struct reply_finding {
        const char *rule;
        uint64_t line;
    } findings[REPLY_MAX_FINDINGS];
    struct reply_list pictures; /* reply_string; at most MAX_PICTURES paths */
};

/* Also checks that `chunks` holds only complete chunks. */
bool reply_decode_job(const json_t *reply, const struct buffer *chunks, struct job_reply *out);

struct stop_reply {
    bool killed;
    struct variables_report variables;
};
void reply_decode_stop(const json_t *reply, struct stop_reply *out);

/* Processes: "daemons" */

struct process_list {
    size_t length;
    uint64_t total;
    struct guest_process {
        uint64_t pid;
        const char *command;
        const char *job; /* the id of the job that started it, or NULL */
    } items[REPLY_MAX_PROCESSES];
};
void reply_decode_daemons(const json_t *reply, struct process_list *out);

/* Whether no other daemon can appear before the next request. */
bool reply_daemons_are_final(const json_t *reply);

/* Files: "read", "write", "edit" and "recent" */

struct read_reply {
    enum {
        READ_PAGE,
        READ_DIRECTORY,
        READ_PICTURE,
        READ_ENCODED, /* the helper must decode the file, and its report is then a READ_PAGE */
    } kind;
    const char *path;
    uint64_t size;

    /* A page is the part of the body from `page_start` to `page_end`. The rest is context, in which
     * to recognise a secret that the page cuts. */
    size_t page_start, page_end, context_end;
    uint64_t offset, line; /* of the page in the file */
    bool is_binary;
    enum content_kind content; /* of the file's start */

    /* Only for a page that the helper has decoded. */
    const char *encoding;
    const uint8_t *widths; /* for each byte of the page, how many of the file's it stands for */
    uint64_t invalid_line; /* the first with a byte that was replaced, or 0 */
    uint64_t cell_count;   /* of a notebook, whose cells the page shows */
    bool is_last;

    uint64_t entry_count; /* of the whole directory */
};
bool reply_decode_read(const json_t *reply, const struct buffer *body, struct read_reply *out);

struct file_entry {
    const char *name; /* for "recent", the path from the workspace, or NULL if that is unusable */
    const char *type; /* "file", "directory" and so on */
    uint64_t size;
};

/* These two parse a body, and return the JSON that the list borrows from, or NULL. */
json_t *reply_decode_entries(const struct buffer *body, struct reply_list *out);
json_t *reply_decode_recent(const struct buffer *body, size_t most, struct reply_list *out);
struct file_entry reply_directory_entry(const struct reply_list *list, size_t index);
struct file_entry reply_recent_file(const struct reply_list *list, size_t index);

/* Whether a "write" or an "edit" did nothing, as the file's text needs the helper. */
bool reply_is_encoded(const json_t *reply);

struct write_reply {
    const char *path;
    uint64_t size;    /* of the whole file */
    const char *note; /* sentences, each after a space */
};
bool reply_decode_write(const json_t *reply, struct write_reply *out);

struct edit_reply {
    const char *path;
    uint64_t replacements, first_line;
    uint64_t first_cell; /* instead of the line, if a notebook's cells were edited; or 0 */
};
bool reply_decode_edit(const json_t *reply, struct edit_reply *out);

/* Ports: "await_port" */

struct port_reply {
    bool is_listening;
    size_t other_count;
    uint16_t others[REPLY_MAX_PORTS]; /* ports that do listen */
};
void reply_decode_port(const json_t *reply, struct port_reply *out);

/* Python's variables in snapshots: "checkpoint" and "rollback" */

enum checkpoint_outcome {
    CHECKPOINT_MADE,
    CHECKPOINT_DISABLED, /* by --no-standby */
    CHECKPOINT_BUSY,     /* a cell was running */
    CHECKPOINT_FAILED,
    CHECKPOINT_ONLY_COPY, /* there is a sleeping copy, but no image */
    CHECKPOINT_BLANK,     /* no cell had run */
};

/* Has its own copies of the texts, each of which may be empty. */
struct checkpoint_reply {
    enum checkpoint_outcome outcome;
    char reason[300];    /* why there is no image */
    char temporary[300]; /* a file in /tmp that the image needs */
};
void reply_decode_checkpoint(const json_t *reply, struct checkpoint_reply *out);

enum rollback_outcome {
    ROLLBACK_DONE,    /* the variables are as at the snapshot */
    ROLLBACK_SKIPPED, /* there was no checkpoint for it, so they are unchanged */
    ROLLBACK_EARLIER, /* a cell had to be ended, and they are as at an earlier one */
    ROLLBACK_LOST,
};

struct rollback_reply {
    enum rollback_outcome outcome;
    enum variables_state state;
    bool has_variables;          /* Python's are those of the snapshot */
    const char *reason;          /* if not: completes "Python's variables did not come, as" */
    struct process_list stopped; /* they were using files that the restore replaced */
    /* Lists in the guest's words, each perhaps empty: variables that did not come back, files whose
     * handles were closed, and interpreters that were ended. */
    const char *losses, *closed_files, *ended_interpreters;
};
void reply_decode_rollback(const json_t *reply, struct rollback_reply *out);

/* Transfers. The reports come from the guest, or from the helper that has read the guest's data. */

struct path_entry {
    const char *path;
    const char *reason; /* or NULL */
};
struct path_entry reply_path(const struct reply_list *list, size_t index);

struct copy_report {
    uint64_t files, bytes, unchanged;
    struct reply_list skipped, replaced, edited, conflicts; /* reply_path */
};
void reply_decode_copy(const json_t *report, struct copy_report *out);

struct clone_report {
    const char *commit;
    const char *branch;                                 /* NULL if HEAD is detached */
    uint64_t uncommitted;                               /* paths, in a repository on the host */
    struct reply_list skipped_submodules, lfs_pointers; /* reply_path */
};
void reply_decode_clone(const json_t *report, struct clone_report *out);

struct picture_report {
    const char *reason; /* why it cannot be shown; NULL if it can, and then the rest is set */
    enum picture_format format;
    uint64_t width, height, shown_width, shown_height;
    size_t base64_length;
};
/* `available` is how much base64 has arrived for this picture and those after it. */
void reply_decode_picture(const json_t *report, size_t index, size_t available,
                          struct picture_report *out);

const char *reply_string(const struct reply_list *list, size_t index);
