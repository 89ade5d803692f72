/* The archive format: a file or a directory tree as a stream of records. docs/wire.md describes
 * it. Sandboxes' saved files and old snapshots are stored in this format, so a change needs a new
 * ARCHIVE_VERSION.
 *
 * Names are single path components, and directories nest, so no record can name a path outside
 * the tree. */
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

    /* The rest occur only in an exact archive, such as a snapshot. */
    RECORD_HOLE,      /* among a file's bytes; `modified` is its length */
    RECORD_HARD_LINK, /* a hard link; the payload is the file's first path within the tree */
    RECORD_FIFO,
    RECORD_OWNER, /* for the next entry; `modified` is uid << 32 | gid */
};

/* A big-endian header, followed by the name and the payload. The top entry has no name. */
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
    "--disk-mb), or in what is left of any --quota-disk."
