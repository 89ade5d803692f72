/* The tables of an image that is being written. image_layout.c fills them in for image_write.c. */
#pragma once

#include "guest/drivers/python/native/image_format.h"

#define MAX_SMAPS_BYTES (96UL << 20)
#define PAGEMAP_BATCH 4096

/* glibc's struct mallinfo2. */
struct malloc_totals {
    size_t heap_bytes, unused_counts[2], mapped_chunks, mapped_bytes, unused_sizes[5];
};

/* Which of a region's pages the image needs. */
enum saved_pages {
    SAVE_NONE,
    SAVE_WRITTEN,  /* those that the process has a private copy of */
    SAVE_RESIDENT, /* of shared memory that has no file */
    SAVE_ALL,      /* of a file that a restore could not open */
};

/* Only the pages that are used take up memory. */
struct image_layout {
    struct image_header header;
    struct image_region regions[IMAGE_MAX_REGIONS];
    struct image_extent extents[IMAGE_MAX_EXTENTS];
    char names[IMAGE_MAX_NAMES];
    uint64_t saved_bytes;

    struct region_source {
        enum saved_pages pages;
        bool is_readable;       /* reading it directly cannot fault */
        bool is_plain;          /* malloc or Python may have mapped it */
        uint64_t device, inode; /* of shared memory */
    } sources[IMAGE_MAX_REGIONS];

    /* What malloc and Python's allocator own, in order of address. */
    struct owned_range {
        uint64_t start, end;
        bool is_chunk;
    } owned[IMAGE_MAX_EXTENTS];
    size_t owned_count, mappable_count;

    long pagemap;
    uint64_t batch_start, batch_end, batch[PAGEMAP_BATCH];
    char smaps[MAX_SMAPS_BYTES];
    char block[IMAGE_BLOCK];
};

/* Call this with the threads parked, on a zeroed layout in a shared mapping of its own, whose
 * header has its bounds. `absorbed` is set for an image that other sandboxes get: the pages that
 * are mapped from that path are saved as if they were anonymous, and freed objects are cleared.
 * Returns NULL, or why there can be no image. */
const char *image_layout_fill(struct image_layout *layout, const struct malloc_totals *totals,
                              const char *absorbed);
