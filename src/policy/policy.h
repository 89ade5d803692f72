/* What the operator allows, from the flags. */
#pragma once

#include "base/json.h"
#include "policy/hosts.h"

/* Arrays of strings, as typed; each may be NULL. Folders are absolute. */
struct policy_flags {
    json_t *git_hosts, *secrets, *shares, *mounts;
};

struct secret {
    char *name;
    const char *value;
    struct endpoint endpoint;
};

struct share {
    char *path; /* resolved */
    bool writable;
};

struct policy {
    struct host_rule *git_hosts;
    struct secret *secrets;
    struct share *shares;
    size_t git_host_count, secret_count, share_count;
    json_t *mounts; /* of --mount: {host_path, path} */
};

/* Without `need_secrets`, a secret's variable may be unset. Clear the policy even after a failure.
 */
int policy_load(struct policy *policy, const struct policy_flags *flags, bool need_secrets,
                struct error *err);
void policy_clear(struct policy *policy);

/* Fails with `denied` unless `repo` may clone from there. */
int policy_check_git_host(const struct policy *policy, const struct endpoint *endpoint,
                          enum reach *reach, struct error *err);

/* The value of the first secret for this host, or NULL. */
const char *policy_secret_for(const struct policy *policy, const struct endpoint *endpoint);
