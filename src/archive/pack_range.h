/* How a guest asks for parts of a snapshot's packs. A request is a count (4 bytes) and that many
 * ranges, and the answer is their bytes. A count of 0 ends the requests. */
#pragma once

#include <stdint.h>

#define PACK_ID_LENGTH 10 /* an id without a prefix or a NUL */
#define MAX_PACKS 32      /* of one snapshot */
#define MAX_PACK_RANGES (4U << 20)

struct pack_range {
    char pack[PACK_ID_LENGTH];
    uint64_t offset, length;
} __attribute__((packed));
