/* Turns a failed launch step into an error that gives the likely cause and the remedy. */
#pragma once

#include "backends/backend.h"

#define STEP_CLONE "create the namespaces"
#define STEP_MAP_IDS "map the user ids"

/* The child of a launch sends this to the server. The pointers are valid there too, because the
 * child shares or has a copy of the server's memory. */
struct child_failure {
    const char *step; /* completes "Could not ..." */
    const char *path; /* or NULL */
    int error;
};

/* The settings with which a host may forbid user namespaces. */
struct restrictions {
    bool apparmor;     /* kernel.apparmor_restrict_unprivileged_userns is 1 */
    bool none_allowed; /* user.max_user_namespaces is 0 */
    bool root_only;    /* kernel.unprivileged_userns_clone is 0 */
    bool seccomp;      /* the server itself runs under a filter */
    bool container;
    bool root;
    const char *executable;
};

/* Both set `err` and return -1. diagnose_failure reads the restrictions from this host. */
int diagnose_failure(const struct child_failure *failure, struct error *err);
int diagnose_with(const struct restrictions *restrictions, const struct child_failure *failure,
                  struct error *err);
