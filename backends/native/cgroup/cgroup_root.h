/* Where this server may make cgroups: only ever below its own. */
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
        char *parent; /* NULL if the controller cannot be had */
        bool unified; /* it is cgroup v2 */
    } of[CONTROLLER_COUNT];
};

/* The server's own groups, where it can write to them. Nothing is changed. */
void cgroup_roots_find(struct cgroup_roots *found);

/* Turns the controllers of version 2 on for children, and forgets those where that fails. */
void cgroup_roots_enable(struct cgroup_roots *found);

void cgroup_roots_clear(struct cgroup_roots *found);

/* Returns -1 and sets errno. */
int cgroup_write(const char *cgroup, const char *name, const char *value);
