/* A path in a mount that code must not change. A backend carries each out as a mount. */
#pragma once

#include <sys/types.h>

#include "backends/backend.h"

/* Where a path has two, the later one holds. */
enum guard_kind {
    GUARD_PINNED = 1, /* it cannot be renamed or removed */
    GUARD_WRITABLE,   /* the same, and it stays writable in a read-only parent */
    GUARD_READ_ONLY,
    GUARD_COVERED, /* a FIFO, which cannot be opened */
};

struct guard {
    enum guard_kind kind;
    const struct mount *mount;
    char *below; /* the rest of its path: empty, or with a leading slash */
    bool is_link;
    dev_t device;
    ino_t inode;
    uint64_t birth_ns; /* tells it from a later file that reuses the inode's number */
};

/* Sorted by mount, and then with parents first. */
struct guards {
    struct guard *list;
    size_t count;
};
