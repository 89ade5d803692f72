/* Scans a host directory for git repositories and FIFOs. The scan blocks, and follows no
 * symlinks.
 *
 * Each directory's entries are cached with its ctime, which no process can set. A repeated scan
 * therefore costs one stat for each directory, and lists only those that have changed. */
#pragma once

#include "base/json.h"

enum found {
    FOUND_WORKTREE = 1,     /* a directory with a `.git` of any type */
    FOUND_GIT_DIR = 2,      /* a git directory that is not named `.git` */
    FOUND_UNSEARCHABLE = 4, /* a directory that is unreadable, or too deep */
    FOUND_FIFO = 8,
};
#define FOUND_REPOSITORY (FOUND_WORKTREE | FOUND_GIT_DIR)

struct scan;

struct scan *scan_new(const char *path);
void scan_free(struct scan *scan);

/* Adds to `found` the absolute path of each finding, with its `enum found` bits. Returns -1 with
 * errno, which is E2BIG past `max_entries`; what was found until then is kept. */
int scan_run(struct scan *scan, size_t max_entries, json_t *found);

/* The FOUND_REPOSITORY bits of one directory. */
unsigned scan_directory(const char *path);
