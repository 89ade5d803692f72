/* Makes new sandboxes that continue from the present state of one. */
#pragma once

#include "api/snapshot.h"

#define MAX_FORKS 100

struct fork_result {
    const char *parent;
    size_t count;
    char ids[MAX_FORKS][ID_SIZE];

    enum checkpoint_outcome checkpoint;
    struct snapshot_fill_result fill; /* of a child without variables, if there is one */

    size_t mount_count;
    const struct mount *mounts; /* the parent's; the children have only the read-only ones */
};

/* Makes all of the children or none. */
typedef void api_fork_cb(void *ctx, const struct fork_result *result, const struct error *err);
void api_fork(struct operation *op, size_t count, api_fork_cb *done, void *ctx);
