/* The layout of a sandbox's project directory in the store, which the server and the helper share.
 * The guest never sees it. */
#pragma once

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PROJECT_LOG "log"
/* A symlink, so that it changes atomically. Its target is the offset of the baseline in the log, or
 * 0 for the first one. */
#define PROJECT_HEAD "head"
#define PROJECT_JOURNAL "journal.json" /* exists while an apply is writing to the host */
#define PROJECT_UNDO "undo.json"
#define PROJECT_BUNDLE "bundle" /* on its way to patches/ */
#define PROJECT_SANDBOX_STAMPS "sandbox-stamps-1"
#define PROJECT_HOST_STAMPS "host-stamps-1"

static inline bool project_head_read(int dir, uint64_t *head)
{
    char text[24] = "";
    if (readlinkat(dir, PROJECT_HEAD, text, sizeof text - 1) <= 0)
        return false;
    *head = strtoull(text, NULL, 10);
    return true;
}

/* Returns -1 with errno. */
static inline int project_head_write(int dir, uint64_t head)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, head);
    unlinkat(dir, PROJECT_HEAD ".new", 0);
    if (symlinkat(text, dir, PROJECT_HEAD ".new") < 0)
        return -1;
    return renameat(dir, PROJECT_HEAD ".new", dir, PROJECT_HEAD);
}
