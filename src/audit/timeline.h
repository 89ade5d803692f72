/* A sandbox's calls with their code and output, for `sandpit logs` and the web page.
 *
 * The timeline is in the sandbox's directory, beside its files, so the guest cannot reach it and it
 * is deleted with the sandbox. It has two logs, so that images cannot crowd out text. A log is a
 * series of numbered files with one JSON object on each line, of which the first gives the version.
 * When a file is full, the next is begun and the oldest is deleted. A cursor is a file's number
 * times 2^32, plus an offset. docs/architecture.md lists the records' members.
 *
 * As with the audit spool, a write is one append without fsync, which is quick enough for the loop.
 * Readers take no lock, and skip a line that a crash has torn. */
#pragma once

#include "store/store.h"

enum timeline_log {
    TIMELINE_CALLS,
    TIMELINE_IMAGES,
};

/* Keeps the newest file open between appends. All zeroes is a writer that has none open yet. */
struct timeline_writer {
    int fd;
    uint32_t number; /* of that file, or 0 */
};

/* Returns the record's cursor, or 0 if it could not be written. */
uint64_t timeline_append(struct timeline_writer *writer, const struct store *store, const char *id,
                         enum timeline_log log, const json_t *record);
void timeline_writer_close(struct timeline_writer *writer);

bool timeline_exists(const struct store *store, const char *id);

/* Reading blocks. */

struct timeline_page {
    json_t *records;     /* each with its "cursor" added */
    uint64_t start, end; /* the cursors of its first record, and of the one after its last */
    bool has_earlier;    /* only for timeline_read_before */
};

/* Reads about `size` bytes of records, and at least one if there is any. A cursor of 0 means the
 * oldest for the first function, and the end for the second. The caller releases `records`. */
struct timeline_page timeline_read_from(const struct store *store, const char *id,
                                        enum timeline_log log, uint64_t cursor, size_t size);
struct timeline_page timeline_read_before(const struct store *store, const char *id,
                                          uint64_t cursor, size_t size);

/* Whether files were deleted between a cursor and the start of the page that was read from it. */
static inline bool timeline_has_gap(uint64_t cursor, uint64_t start)
{
    return start >> 32 > (cursor >> 32) + 1;
}
