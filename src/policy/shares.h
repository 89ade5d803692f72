/* Decides which host paths a tool call may use, according to --share. */
#pragma once

#include "policy/policy.h"

struct host_path {
    char *path; /* resolved; open it without following symlinks, to avoid races */
    const struct share *share;
};

/* Resolves `given`, which need not exist, and may be relative if there is exactly one share. Always
 * refuses the state directory, and refuses writes inside a .git directory. The caller frees
 * `out->path`. */
int shares_resolve(const struct policy *policy, const char *state_dir, const char *given,
                   bool for_writing, struct host_path *out, struct error *err);

/* Its two first steps. Each returns NULL if there is none. */
char *shares_make_absolute(const struct policy *policy, const char *given);
const struct share *shares_find(const struct policy *policy, const char *path);

/* Returns [{path, writable}]. */
json_t *shares_describe(const struct policy *policy);

/* Appends a list such as "/a (writable), /b (read-only)". */
void shares_list(const struct policy *policy, struct buffer *into);
