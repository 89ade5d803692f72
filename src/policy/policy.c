#include "policy/policy.h"

#include "base/memory.h"
#include "base/text.h"

void policy_clear(struct policy *policy)
{
    for (size_t i = 0; i < policy->secret_count; i++)
        secret_clear(&policy->secrets[i]);
    for (size_t i = 0; i < policy->share_count; i++)
        free(policy->shares[i].path);
    for (size_t i = 0; i < policy->project_count; i++)
        free(policy->projects[i].path);
    free(policy->secrets);
    free(policy->projects);
    free(policy->shares);
    host_rules_clear(&policy->hosts);
    host_rules_clear(&policy->git_hosts);
    registry_paths_clear(&policy->registry_paths);
    json_decref(policy->registry_env);
    json_decref(policy->registry_files);
    json_decref(policy->ca_files);
    json_decref(policy->mounts);
}

void policy_replace_hosts(struct policy *policy, const struct host_rules *named)
{
    struct host_rules all = { 0 };
    for (size_t i = 0; i < named->count; i++)
        host_rules_append(&all, &named->items[i]);
    for (size_t i = policy->named_host_count; i < policy->hosts.count; i++)
        host_rules_append(&all, &policy->hosts.items[i]);
    host_rules_clear(&policy->hosts);
    policy->hosts = all;
    policy->named_host_count = named->count;
}

int policy_check_git_host(const struct policy *policy, const struct endpoint *endpoint,
                          struct permit *permit, struct error *err)
{
    struct permit as_host;
    host_rules_permit(&policy->git_hosts, endpoint, permit);
    if (host_rules_permit(&policy->hosts, endpoint, &as_host) && as_host.reach > permit->reach)
        *permit = as_host;
    if (permit->reach != REACH_NONE && !streq(endpoint->host, HOST_ALIAS))
        return 0;
    auto_free char *host = endpoint_as_rule(endpoint);
    return fail(err, ERR_DENIED,
                "Cloning from %s is not allowed. The operator can allow it with --git-host %s.",
                host, host);
}

const struct secret *policy_secret_for(const struct policy *policy, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < policy->secret_count; i++)
        if (secret_is_for(&policy->secrets[i], endpoint))
            return &policy->secrets[i];
    return NULL;
}
