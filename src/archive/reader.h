/* Reads the records of a hostile archive, and checks their lengths, names, depth and total size.
 * On failure, functions return -1 and set `err`. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>

#include "archive/format.h"
#include "base/buffer.h"

#define TREE_NO_OWNER UINT64_MAX

struct tree_reader {
    FILE *in;
    bool exact;           /* accept the records that only a snapshot has */
    uint64_t room, limit; /* bytes remaining, and bytes allowed in all */
    const char *shown_as; /* the top of the tree, for messages */
    struct error err;

    /* The latest record */
    struct record record;
    char name[NAME_MAX + 1], payload[TREE_MAX_PAYLOAD + 1];
    uint64_t owner; /* or TREE_NO_OWNER */

    struct buffer path; /* of the current entry: empty at the top, and "/a/b" below it */
    unsigned depth;
};

int reader_next(struct tree_reader *reader);

/* After a RECORD_FILE: reads a RECORD_BYTES or RECORD_HOLE and returns 1, or 0 at the file's end.
 */
int reader_next_part(struct tree_reader *reader);

/* After a RECORD_DIRECTORY: reads each entry's first record, and has `receive` read the rest. */
int reader_each_entry(struct tree_reader *reader, int (*receive)(void *ctx, const char *name),
                      void *ctx);

struct timespec record_time(const struct record *record);

int reader_fail_as_damaged(struct tree_reader *reader);

/* Reports errno as a failure to write the current entry. */
int reader_fail_to_write(struct tree_reader *reader);

/* Validates an error code that the peer sent. An unknown code becomes ERR_INTERNAL. */
enum error_code known_error_code(uint64_t code);
