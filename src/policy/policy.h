/* What the operator allows, from the flags. */
#pragma once

#include "base/json.h"
#include "net/host_rules.h"
#include "policy/registry_paths.h"
#include "policy/secrets.h"

/* Arrays of strings, as typed; each may be NULL. Folders are absolute. */
struct policy_flags {
    json_t *hosts, *git_hosts, *secrets, *shares, *mounts;
    bool registries;
};

struct share {
    char *path; /* resolved */
    bool writable;
};

struct policy {
    struct rules hosts;     /* for code, with the registries */
    struct rules git_hosts; /* for `repo`, besides those */
    struct secret *secrets;
    struct share *shares;
    size_t secret_count, share_count;
    json_t *mounts; /* of --mount: {host_path, path} */

    /* What tells package managers of the registries. The files are in base64, by their paths. */
    json_t *registry_variables, *registry_files;
    struct registry_paths registry_paths;
    json_t *authority_files; /* {SETTING: PATH}, of the package managers' own settings */
};

/* Unless it is `for_use`, the flags are only checked: a secret's variable may be unset, and no
 * package manager is asked. Clear the policy even after a failure. */
int policy_load(struct policy *policy, const struct policy_flags *flags, bool for_use,
                struct error *err);
void policy_clear(struct policy *policy);

/* Fails with `denied` unless `repo` may clone from there. */
int policy_check_git_host(const struct policy *policy, const struct endpoint *endpoint,
                          struct permit *permit, struct error *err);

/* The first for this host, or NULL. */
const struct secret *policy_secret_for(const struct policy *policy,
                                       const struct endpoint *endpoint);
