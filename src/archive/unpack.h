/* Unpacks an archive, such as a snapshot, inside a sandbox. This blocks, so it runs in a
 * separate process. The archive is hostile: no symlink is followed and no device is created.
 * Copies use merge.h instead, because they must not damage existing files. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/json.h"

struct unpack_options {
    int root;
    const char *path; /* below `root`, with a leading slash; missing parents are created */
    const char *shown_as;
    uint64_t limit; /* in bytes */
    bool overwrite; /* remove a file that is in the way, instead of failing */
    bool exact;     /* see struct packer; needs a umask of 0 */
};

/* Returns a report: {}, or {error: {code, message}}. */
json_t *unpack_stream(FILE *in, const struct unpack_options *options);

/* Returns {error: {code, message}}. */
json_t *report_of_error(const struct error *err);

/* Fails with the report's error, if it has one. */
int report_check(const json_t *report, struct error *err);
