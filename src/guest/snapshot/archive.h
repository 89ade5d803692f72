/* Compresses a snapshot's tree with zstd, whose checksum also shows that it is whole. These are for
 * a child of the agent, and may be called once. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* What it writes comes in parts, each after its length in 4 bytes. fclose adds an empty one. */
FILE *archive_open_writer(int fd);

/* It reads the bytes of those parts. */
FILE *archive_open_reader(int fd);

/* Reads the rest. */
bool archive_is_whole(FILE *reader);
