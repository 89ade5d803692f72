/* Files compiled into the executable by scripts/embed.py. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct embedded {
    const char *name;
    const char *data; /* 16-byte aligned, and followed by a NUL */
    size_t length;
    uint64_t digest; /* of the data */
};

/* The table that is generated for each executable. The last entry has a NULL name. */
extern const struct embedded embedded_files[];

/* Finds a file by name. Aborts if it is missing, since that is a bug in the build. */
const struct embedded *embedded_get(const char *name);

/* Copies an embedded executable into a memfd, sealed so that nobody can modify it through /proc.
 * Returns the descriptor, or -1 with errno. */
int embedded_open_program(const char *name);
