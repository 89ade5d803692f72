/* Files built into the program by scripts/embed.py. */
#pragma once

#include <stddef.h>

struct embedded {
    const char *name;
    const char *data; /* 16-byte aligned, and followed by a NUL */
    size_t length;
};

/* Generated for each program; ends with a NULL name. */
extern const struct embedded embedded_files[];

/* Finds a file by its name. A missing one is a fault of the build, and aborts. */
const struct embedded *embedded_get(const char *name);

/* A program in a memfd, sealed so that nobody can rewrite it through /proc; or -1 with errno. */
int embedded_open_program(const char *name);
