/* Where this server may make cgroups: only ever below its own. */
#pragma once

#include <stdbool.h>

enum controller {
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_CPU,
    CONTROLLER_FREEZER,
    CONTROLLERS,
};

struct hierarchies {
    struct hierarchy {
        char *parent; /* NULL if the controller cannot be had */
        bool unified; /* it is cgroup v2 */
    } of[CONTROLLERS];
};

/* The server's own groups, where it can write to them. Nothing is changed. */
void hierarchies_find(struct hierarchies *found);

/* Turns the controllers of version 2 on for children, and forgets those where that fails. */
void hierarchies_enable(struct hierarchies *found);

void hierarchies_clear(struct hierarchies *found);

/* Returns -1 and sets errno. */
int cgroup_write(const char *group, const char *name, const char *value);
