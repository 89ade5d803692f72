/* A file or a folder as a stream of records. docs/wire.md describes it. Snapshots hold it,
 * so a change to it needs a new SNAPSHOT_VERSION.
 *
 * Names are single components, and folders nest, so no record can name a place outside the tree. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

enum record_type {
    RECORD_DIRECTORY = 1, /* its entries follow, then RECORD_UP */
    RECORD_UP,
    RECORD_FILE, /* RECORD_BYTES follow, the last of them empty */
    RECORD_BYTES,
    RECORD_LINK,    /* the payload is its target */
    RECORD_SKIPPED, /* the payload is the reason */
    RECORD_ERROR,   /* the mode is an error code, and the payload its message */

    /* Only in an exact tree, such as a snapshot's. */
    RECORD_HOLE,      /* among a file's bytes; `modified` is its length */
    RECORD_HARD_LINK, /* a hard link; the payload is the path of the first, from the top */
    RECORD_FIFO,
    RECORD_OWNER, /* of the entry that follows; `modified` is the user, then the group */
};

/* Big-endian; then the name, then the payload. The outermost entry has no name. */
struct record {
    uint8_t type, name_length;
    uint16_t mode;
    uint32_t payload_length;
    uint64_t modified; /* in nanoseconds */
};

#define NS_PER_S 1000000000
#define TREE_MAX_PAYLOAD (256 * KIB)
#define TREE_MAX_DEPTH 200
/* Counted against the disk limit for each entry, so that empty files are not free. */
#define TREE_ENTRY_COST 512

#define TREE_LIMIT_MESSAGE                                                               \
    "It does not fit in the sandbox's disk limit of %d MB (disk_mb, up to the server's " \
    "--disk-mb)."
