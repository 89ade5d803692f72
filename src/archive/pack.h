/* Writes an archive to a socket. This blocks, so it runs in a separate process. After the first
 * failure, every function returns -1, and `err` has the cause. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/json.h"

struct packer {
    FILE *out;
    uint64_t room, limit; /* bytes remaining, and bytes allowed in all */
    unsigned depth;
    struct stat secret; /* a directory to exclude */
    struct error err;

    /* Preserve holes, hard links, FIFOs, owners and special mode bits, and skip only sockets. */
    bool exact;
    struct buffer path; /* of the current entry */
    json_t *linked;     /* maps each hard-linked inode to its first path */
};

void pack_start(struct packer *packer, int fd, uint64_t limit);

/* Packs `name` in `dir` under the name `as_name`, recursively. Symlinks are not followed. */
int pack_path(struct packer *packer, int dir, const char *name, const char *as_name);

/* Packs an open file or directory as the top entry, and closes `fd`. */
int pack_opened(struct packer *packer, int fd);

int pack_directory(struct packer *packer, const char *name, mode_t mode);
int pack_up(struct packer *packer);
int pack_bytes(struct packer *packer, const char *name, mode_t mode, const char *bytes,
               size_t length);

/* The same in steps: start a file, add any number of parts, and end it. */
int pack_file_start(struct packer *packer, const char *name, mode_t mode, uint64_t modified_ns);
int pack_file_add(struct packer *packer, const void *bytes, size_t length);
int pack_file_end(struct packer *packer);

int pack_link(struct packer *packer, const char *name, const char *target, size_t length);

/* Flushes the output, with an error record at the end if packing failed. */
void pack_flush(struct packer *packer);

/* Flushes as pack_flush does, and shuts down the socket for writing. */
void pack_finish(struct packer *packer);
