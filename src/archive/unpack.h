/* Recreates a tree, such as a snapshot's, inside a sandbox. It blocks, so it runs in a process of
 * its own. The stream is hostile: no link is followed and no device is made. Copies, which land
 * among files that must not be lost, use merge.h. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/json.h"

struct unpack_options {
    int root;
    const char *path; /* below `root`, starting with a slash; its directories are made */
    const char *shown_as;
    uint64_t limit; /* in bytes */
    bool overwrite; /* remove a file that is in the way, instead of failing */
    bool exact;     /* as struct packer has it; needs a umask of 0 */
};

/* Returns a report: {}, or {error: {code, message}}. */
json_t *unpack_stream(FILE *in, const struct unpack_options *options);

/* A report of the second form. */
json_t *report_of_error(const struct error *err);

/* Fails with the report's error, if it has one. */
int report_check(const json_t *report, struct error *err);
