/* The operator's policy, built from the flags: allowed hosts, secrets, shares, projects and
 * registries. */
#pragma once

#include "base/json.h"
#include "net/host_rules.h"
#include "policy/registry_paths.h"
#include "policy/secrets.h"

#define POLICY_NO_REGISTRIES                                                                 \
    "--allow-registries allows nothing, as no package manager on the server's PATH names a " \
    "registry. The operator can add --allow-public-registries."

struct share {
    char *path; /* resolved */
    bool writable;
};

struct policy {
    struct host_rules hosts;     /* reachable from sandboxes, including registries */
    size_t named_host_count;     /* the first of those, which --allow-host gave */
    struct host_rules git_hosts; /* additional hosts that `repo` may clone from */
    struct secret *secrets;
    struct share *shares, *projects;
    size_t secret_count, share_count, project_count;
    json_t *mounts; /* from --mount: [{host_path, path}] */

    /* Environment variables and files that point a sandbox's package managers at the registries.
     * Files map a path to base64 content. */
    json_t *registry_env, *registry_files;
    struct registry_paths registry_paths;
    json_t *ca_files;         /* {SETTING: PATH}, from the package managers' configuration */
    bool found_no_registries; /* --allow-registries was given, but allows nothing */
};

void policy_clear(struct policy *policy);

/* Replaces the rules of --allow-host, and keeps the registries'. */
void policy_replace_hosts(struct policy *policy, const struct host_rules *named);

/* Fails with ERR_DENIED unless `repo` may clone from the endpoint. */
int policy_check_git_host(const struct policy *policy, const struct endpoint *endpoint,
                          struct permit *permit, struct error *err);

/* Returns the first secret for this host, or NULL. */
const struct secret *policy_secret_for(const struct policy *policy,
                                       const struct endpoint *endpoint);
