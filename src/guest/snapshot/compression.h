/* An archive's zstd frame, as a stdio stream. A process can open only one. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* The fastest level that still uses entropy coding. Snapshots are for undo, so speed matters more
 * than size. */
#define COMPRESSION_LEVEL 1

#define SNAPSHOT_DAMAGED \
    "The snapshot is damaged, so nothing was restored. Save another, or delete it."

/* Closing the stream closes `out`. */
FILE *compression_open_writer(FILE *out);
FILE *compression_open_reader(int fd);

/* Reads to the end, and returns whether the frame was whole and its checksum matched. */
bool compression_is_complete(FILE *reader);
