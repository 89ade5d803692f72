/* Holds the output that no reply has carried yet, in bounded memory.
 *
 * Theory of operation
 *
 * Output arrives from the pipes (output_pipes.h) or the driver, as one of the streams of enum
 * chunk_kind. It passes through these stages:
 *
 *   1. A UTF-8 character that is split between reads is held until it is complete.
 *   2. The raw bytes go to the log.
 *   3. The stream's ansi_filter removes escape sequences and outdated progress lines. When another
 *      stream writes, the filters are flushed, which keeps the streams in order.
 *   4. The text fills the head and then the tail, each of max_output plus the margin. What the tail
 *      pushes out is only counted.
 *
 * output_take empties the head and the tail into a reply, so each byte is shown at most once.
 *
 * Most jobs print little, and creating a file would slow them down. So raw bytes stay in memory
 * until the log is needed: when they pass max_output, when a reply is cut or altered, or when the
 * job becomes persistent. The log then has everything from the first byte, up to JOB_LOG_LIMIT.
 * Failing to write it never fails the job.
 *
 * The guest agent does not know the secrets that the server masks. Wherever text is cut, at a gap
 * or between two replies, up to guest.margin bytes from the other side are sent as context, so that
 * the server can find a secret that spans the cut. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"
#include "guest/exec/output/ansi_filter.h"
#include "wire/protocol.h"

/* Bytes, each with the chunk_kind of its stream. */
struct tagged_bytes {
    struct buffer bytes, kinds;
};

struct output {
    char *log_name;
    int log;
    uint64_t logged;
    bool log_incomplete;    /* the log has reached its size limit, or has failed */
    int log_error;          /* the errno, if the log has failed */
    struct buffer unlogged; /* raw output, until there is a log */

    struct tagged_bytes head, tail;
    uint64_t omitted; /* bytes dropped between the head and the tail */
    unsigned omitted_kinds;
    uint64_t unseen_from;              /* where the head is in the log */
    struct buffer seen[CHUNK_STREAMS]; /* context from before the head */
    bool is_finished;
    bool was_redrawn, was_not_utf8; /* true of the output that was taken last */

    /* The start of a UTF-8 character, kept until the rest arrives. */
    struct buffer unfinished[CHUNK_STREAMS];
    /* These hold the newest text, which may still be overwritten. */
    struct ansi_filter filters[CHUNK_STREAMS];
    size_t last_writer;
};

void output_init(struct output *output, const char *name, bool terminal);
void output_clear(struct output *output);

void output_append(struct output *output, unsigned kind, const char *bytes, size_t length);

/* Marks the end of the output. An incomplete character is passed on as it is. */
void output_finish(struct output *output);

/* Creates the log file, unless that has been done. */
void output_start_log(struct output *output);

/* Sets "log" to the log's path, and "log_incomplete" if it has reached its size limit. If it could
 * not be written, sets "log_error" instead, and "log_start" to the path of any part that was. Also
 * sets "redrawn" and "not_utf8" for the output that was taken last. */
void output_describe_log(const struct output *output, json_t *reply);

/* Searches the unseen output, including any part of it that is only in the log. */
bool output_contains(const struct output *output, const char *text, size_t length);

/* Appends up to `length` bytes from the end of the unseen output. */
void output_unseen_end(const struct output *output, size_t length, struct buffer *into);

/* Appends, as chunks, the last line that is not blank, or only its end if it is long. */
void output_latest_line(const struct output *output, struct buffer *chunks);

/* Moves the unseen output to `chunks`. If it is over `budget` bytes once its UTF-8 is repaired, the
 * middle is left out, and this returns true. */
bool output_take(struct output *output, size_t budget, struct buffer *chunks);
