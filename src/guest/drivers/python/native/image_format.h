/* The file format of a memory image. image_write.c writes it, and drivers/restorer reads it. Both
 * run in the sandbox with the privileges of its code; nothing else parses an image.
 *
 *   header, extents' bytes, regions, extents, names
 *
 * A region is one mapping of the process. An extent is a run of pages whose bytes the image holds;
 * a region's other pages are zero, or come from its file. An extent's offset is congruent to its
 * address modulo IMAGE_ALIGNMENT, so that unchanged memory gives a snapshot the same chunks again.
 * Numbers are in the machine's byte order. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>

#define IMAGE_MAGIC "sandpit"
#define IMAGE_VERSION 1
#define IMAGE_PAGE 4096UL
#define IMAGE_ALIGNMENT (128UL << 10)
#define IMAGE_BLOCK (256UL << 10) /* extents are copied and checksummed in blocks of this size */

#define IMAGE_MAX_REGIONS 65536UL
#define IMAGE_MAX_EXTENTS (1UL << 20)
#define IMAGE_MAX_NAMES (16UL << 20)

/* The restorer's code lies below the first address, and its data between the next two. No region
 * may use either place. */
#define RESTORER_CODE_END 0x400000UL
#define RESTORER_DATA 0x400000000000UL
#define RESTORER_DATA_END (RESTORER_DATA + (128UL << 20))
#define USER_SPACE_END 0x7ffffffff000UL

struct image_header {
    char magic[8];
    uint64_t version;
    uint64_t checksum; /* hash_bytes of the rest of the header */
    uint64_t cpu, kernel, drivers;

    uint64_t tables_offset, tables_checksum;
    uint64_t region_count, extent_count, names_length;

    uint64_t last_id; /* the highest process or thread id that the memory has cached */
    uint64_t has_threads;
    uint64_t stack_pointer, thread_pointer, entry_point;
    struct prctl_mm_map bounds;
    uint64_t auxv[64];
};

enum region_kind {
    REGION_ANONYMOUS,
    REGION_FILE,
    REGION_KERNEL, /* the vDSO or its data, which the restorer moves here */
};

enum region_flag {
    REGION_SHARED = 1 << 0,
    REGION_STACK = 1 << 1,
    REGION_NO_RESERVE = 1 << 2,
    REGION_HUGE_PAGES = 1 << 3,
    REGION_NO_HUGE_PAGES = 1 << 4,
    REGION_WIPE_ON_FORK = 1 << 5,
    REGION_DONT_FORK = 1 << 6,
    REGION_DATA = 1 << 7, /* of a file that the code may change; only this region is lost then */
    REGION_SAMPLED = 1 << 8,
};

/* Inodes differ between sandboxes. The first page of a library has its build id. */
struct file_version {
    int64_t size, modified_ns;
    uint64_t first_page;
};

struct image_region {
    uint64_t start, end, file_offset;
    uint32_t kind, flags, protection;
    uint32_t name; /* an offset into the names */
    struct file_version version;
    uint64_t sample; /* with REGION_SAMPLED, image_sample of the mapped part of the file */
};

struct image_extent {
    uint64_t start, end, offset, checksum;
    uint64_t is_mappable; /* its owner cannot tell a private file mapping from anonymous memory */
};

/* What the restorer passes to the entry point, in memory that stays mapped. */
struct image_handoff {
    char **environment;
    const char *shared_image; /* the path that extents are mapped from, or NULL */
    /* "START LENGTH PATH" and a newline for each REGION_DATA that was left inaccessible. */
    const char *lost_mappings;
};

uint64_t image_checksum(uint64_t previous, const void *bytes, size_t length);
uint64_t image_header_checksum(const struct image_header *header);

/* These change if the processor's features or the kernel do. */
uint64_t image_cpu_fingerprint(void);
uint64_t image_kernel_fingerprint(void);

/* A checksum of some evenly spaced parts of that range. Files that are written in the same clock
 * tick, or unpacked from one archive, can have the same size and mtime. */
uint64_t image_sample(long fd, uint64_t start, uint64_t length);

/* How much of the region its file covers. */
uint64_t image_mapped_length(const struct image_region *region);

/* Only code is read, so `fd` may otherwise be an O_PATH handle. */
bool image_read_file_version(long fd, bool is_code, struct file_version *version);
