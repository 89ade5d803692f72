/* A guard marks a path in a mount that code must not change. Backends enforce each with a mount. */
#pragma once

#include <sys/types.h>

#include "backends/backend.h"

/* If a path needs two kinds, the later one in this list wins. */
enum guard_kind {
    GUARD_PINNED = 1, /* cannot be renamed or removed */
    GUARD_WRITABLE,   /* pinned, and stays writable under a read-only parent */
    GUARD_READ_ONLY,
    GUARD_COVERED, /* a FIFO, covered so that it cannot be opened */
};

struct guard {
    enum guard_kind kind;
    const struct mount *mount;
    char *below; /* the path within the mount: empty, or with a leading slash */
    bool is_link;
    dev_t device;
    ino_t inode;
    uint64_t birth_ns; /* distinguishes a later file that reuses the inode number */
};

/* Sorted by mount, and then with parents first. */
struct guards {
    struct guard *list;
    size_t count;
};
