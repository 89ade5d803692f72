/* Finds where this server may create cgroups, which is only ever below its own. */
#pragma once

#include <stdbool.h>

enum controller {
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_CPU,
    CONTROLLER_FREEZER,
    CONTROLLER_COUNT,
};

struct cgroup_roots {
    struct cgroup_root {
        char *parent; /* NULL if the controller is unavailable */
        bool unified; /* cgroup v2 */
    } of[CONTROLLER_COUNT];
};

/* Finds the server's own cgroups, where they are writable. This changes nothing. */
void cgroup_roots_find(struct cgroup_roots *found);

/* Enables the v2 controllers for child cgroups, and marks as unavailable any for which that
 * fails. */
void cgroup_roots_enable(struct cgroup_roots *found);

void cgroup_roots_clear(struct cgroup_roots *found);

/* Returns -1 and sets errno. */
int cgroup_write(const char *cgroup, const char *name, const char *value);
