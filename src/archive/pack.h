/* Writes a tree to a socket. It blocks, so it runs in a process of its own.
 * Functions return -1 once something has failed, and `err` says what. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/json.h"

struct packer {
    FILE *out;
    uint64_t room, limit; /* in bytes */
    unsigned depth;
    struct stat secret; /* a folder that is never entered */
    struct error err;

    /* It keeps holes, hard links, pipes, owners and special modes, and skips nothing but sockets.
     */
    bool exact;
    struct buffer path; /* of the entry in hand */
    json_t *linked;     /* by inode, the path of each file with several names */
};

void pack_start(struct packer *packer, int fd, uint64_t limit);

/* What is on disk at `name` in `dir`, as `as_name`. No link is followed. */
int pack_path(struct packer *packer, int dir, const char *name, const char *as_name);

/* The same for the outermost entry, which is open already. */
int pack_opened(struct packer *packer, int fd);

int pack_directory(struct packer *packer, const char *name, mode_t mode);
int pack_up(struct packer *packer);
int pack_bytes(struct packer *packer, const char *name, mode_t mode, const char *bytes,
               size_t length);
int pack_link(struct packer *packer, const char *name, const char *target, size_t length);

/* Sends what is buffered, and then the failure, if there was one. */
void pack_flush(struct packer *packer);

/* The same, and ends the stream. */
void pack_finish(struct packer *packer);
