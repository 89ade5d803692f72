/* Which of the host's paths a call may name. */
#pragma once

#include "policy/policy.h"

struct host_path {
    char *path; /* has no link in it now. Open it without following any, and no race matters. */
    const struct share *share;
};

/* The path need not exist. It is relative to the share if there is only one. The state folder is
 * never within reach, nor for writing is a .git folder. The caller frees `out->path`. */
int shares_resolve(const struct policy *policy, const char *state_dir, const char *given,
                   bool for_writing, struct host_path *out, struct error *err);

/* [{path, writable}] */
json_t *shares_describe(const struct policy *policy);

/* "/a (writable), /b" */
void shares_list(const struct policy *policy, struct buffer *into);
