/* Output that nobody has looked at yet, in bounded memory: its head and its tail. All of it also
 * goes to a log file, as it was written, from the moment that memory cannot tell the whole story.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"
#include "guest/exec/output/ansi_filter.h"
#include "wire/protocol.h"

/* Bytes, and for each the chunk_kind that it came as. */
struct tagged_bytes {
    struct buffer bytes, kinds;
};

struct output {
    char *log_name;
    int log;
    uint64_t logged;
    bool log_incomplete;    /* it has reached its size limit, or has failed */
    int log_error;          /* the errno, if it has failed */
    struct buffer unlogged; /* until there is a log */

    struct tagged_bytes head, tail;
    uint64_t omitted; /* between the two */
    unsigned omitted_kinds;
    uint64_t unseen_from;              /* where the head is in the log */
    struct buffer seen[CHUNK_STREAMS]; /* the margin before it */
    bool is_finished;
    bool was_redrawn, was_not_utf8; /* what else the output that was last taken lacks */

    /* The start of a character, kept until the rest of it comes. */
    struct buffer unfinished[CHUNK_STREAMS];
    /* The newest text, which may yet be drawn over. */
    struct screen filters[CHUNK_STREAMS];
    size_t last_writer;
};

void output_init(struct output *output, const char *name, bool terminal);
void output_clear(struct output *output);

void output_append(struct output *output, unsigned kind, const char *bytes, size_t length);

/* No more is coming: what looked like the start of a character is output too. */
void output_finish(struct output *output);

/* Starts the log now. */
void output_start_log(struct output *output);

/* Sets "log" to its path, and "log_incomplete" if it has reached its size limit. If it could not be
 * written, sets "log_error" instead, and "log_start" to the path of any part that was. Also sets
 * "redrawn" and "not_utf8" for the output that was last taken. */
void output_describe_log(const struct output *output, json_t *reply);

bool output_contains(const struct output *output, const char *text, size_t length);

/* Appends up to `length` bytes from the end of the unseen output. */
void output_unseen_end(const struct output *output, size_t length, struct buffer *into);

/* Appends, as pieces, the last line that is not blank, or the end of it if it is long. */
void output_latest_line(const struct output *output, struct buffer *chunks);

/* Moves the unseen output to `pieces`. If, once repaired, it is over `room` bytes, its middle is
 * left out and the result is true. */
bool output_take(struct output *output, size_t budget, struct buffer *chunks);
