/* A list of paths for a report. It keeps as many as fit in a fixed size, and counts them all. */
#pragma once

#include "base/json.h"

/* A zeroed struct is empty. */
struct path_list {
    json_t *items; /* paths, or {path, reason} */
    uint64_t count;
    size_t size;
};

/* `reason` may be NULL. */
void path_list_add(struct path_list *list, const char *path, const char *reason);

/* Moves the items to report[key], and the count to report[key + "_count"]. */
void path_list_report(struct path_list *list, json_t *report, const char *key);
