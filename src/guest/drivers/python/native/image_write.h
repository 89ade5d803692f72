/* Writes this process's memory to a file. image_format.h describes the format. */
#pragma once

#include "guest/drivers/python/native/image_layout.h"

/* Mirrored in _sandpit/image.py. */
struct image_options {
    const char *path;
    uint64_t drivers; /* identifies the build of sandpit */
    uint64_t max_bytes;
    int64_t timeout_ms;
    int64_t is_self_contained; /* or else it refers to the shared image that is mapped */
    struct malloc_totals (*mallinfo)(void); /* NULL before glibc 2.33 */
    char ***environ;

    /* Memory that the image gets zeros for, besides the strings of `environ`. */
    const struct address_range {
        uint64_t start, end;
    } * blanked;
    uint64_t blanked_count;

    const char *refusal; /* set on failure, unless the error number says enough */
};

struct image_job {
    struct image_options *options;
    struct malloc_totals totals;
    const char *shared_image; /* the path of the image that is mapped, or "" */
    uint64_t stack_pointer;   /* what a restore resumes from */
};

/* Call this through cpu_call_resumable, with the threads parked. Takes a struct image_job. Returns
 * 0, -EFBIG beyond `max_bytes`, -ETIME after `timeout_ms`, or another negative error number. */
long image_write(void *job);
