/* Compresses a snapshot with zstd, whose checksum also detects damage. The state is static, so a
 * process may open only one stream. Call these only in a child of the guest agent. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* The output is a series of parts, each after its length in 4 bytes. fclose adds an empty part. */
FILE *compression_open_writer(int fd);

/* The input is the contents of those parts, without the lengths. */
FILE *compression_open_reader(int fd);

/* Drains the reader, and returns true if the input was complete and undamaged. */
bool compression_is_complete(FILE *reader);
