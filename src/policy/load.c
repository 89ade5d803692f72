#include "policy/load.h"

#include <sys/stat.h>

#include "base/memory.h"
#include "base/text.h"
#include "policy/public_registries.h"
#include "policy/registries.h"

#define SHORT_SECRET 6

static const char *const default_git_hosts[] = { "github.com", "gitlab.com", "bitbucket.org",
                                                 "codeberg.org" };

static const char *string_at(const json_t *words, size_t index)
{
    return json_string_value(json_array_get(words, index));
}

static int load_git_hosts(struct policy *policy, const json_t *given, struct error *err)
{
    for (size_t i = 0; json_array_size(given) == 0 && i < ARRAY_LEN(default_git_hosts); i++) {
        struct host_rule rule;
        host_rule_parse(default_git_hosts[i], &rule, err);
        rule.public_only = true;
        host_rules_append(&policy->git_hosts, &rule);
    }
    return host_rules_read(&policy->git_hosts, given, err);
}

static char *resolve_directory(const char *flag, const char *path, struct error *err)
{
    struct stat status;
    auto_free char *real = realpath(path, NULL);
    if (real && stat(real, &status) == 0 && S_ISDIR(status.st_mode))
        return xstrdup(real);
    error_set(err, ERR_INVALID_ARGUMENT, "%s needs an existing folder, and %s is not one.", flag,
              path);
    return NULL;
}

static int load_share(struct share *share, const char *flag, const char *text, struct error *err)
{
    const char *colon = strrchr(text, ':');
    share->writable = colon && streq(colon, ":rw");
    bool has_mode = share->writable || (colon && streq(colon, ":ro"));
    auto_free char *path = xstrndup(text, has_mode ? (size_t)(colon - text) : strlen(text));
    share->path = resolve_directory(flag, path, err);
    return share->path ? 0 : -1;
}

/* The mount appears in the sandbox at the path as typed, even if that is a symlink on the host. */
static int load_mount(struct policy *policy, const char *path, struct error *err)
{
    auto_free char *real = resolve_directory("--mount", path, err),
                   *normalized = path_normalize(path);
    if (!real)
        return -1;
    json_array_append_new(policy->mounts, json_pack("{s:o, s:o}", "host_path", json_from_text(real),
                                                    "path", json_from_text(normalized)));
    return 0;
}

static int check_nesting(const struct policy *policy, struct error *err)
{
    const struct share *end = policy->shares + policy->share_count;
    for (const struct share *outer = policy->shares; outer < end; outer++)
        for (const struct share *inner = policy->shares; inner < end; inner++)
            if (outer->writable && !inner->writable && path_is_within(inner->path, outer->path))
                return fail(err, ERR_INVALID_ARGUMENT,
                            "%s cannot be read-only inside the writable share %s. Narrow the "
                            "writable share.",
                            inner->path, outer->path);
    return 0;
}

static void warn_of_secret(const struct policy *policy, const struct secret *secret)
{
    struct endpoint trial = secret->endpoint;
    struct permit permit;
    auto_free char *host = endpoint_format(&trial);
    if (hosts_are_same(trial.host, "localhost"))
        stpcpy(trial.host, HOST_ALIAS);
    bool is_usable = false;
    for (const uint16_t *port = (const uint16_t[]){ 443, 80, 0 }; *port; port++) {
        trial.port = secret->endpoint.port ?: *port;
        is_usable |= host_rules_permit(&policy->hosts, &trial, &permit) ||
                     host_rules_permit(&policy->git_hosts, &trial, &permit);
    }
    if (!is_usable)
        log_line("The secret %s is never sent, as %s%s is not allowed. Give --secret and "
                 "--allow-host the same host and port.",
                 secret->name, host, secret->endpoint.port ? "" : " on port 80 or 443");
    if (strlen(secret->value) < SHORT_SECRET)
        log_line("The secret %s is so short that masking it may garble replies.", secret->name);
}

static void load_registries(struct policy *policy, const struct policy_flags *flags)
{
    size_t before = policy->hosts.count;
    if (flags->registries)
        registries_find(policy);
    if (flags->public_registries)
        public_registries_allow(policy);
    policy->found_no_registries = flags->registries && policy->hosts.count == before;
    if (policy->found_no_registries)
        log_line(POLICY_NO_REGISTRIES);
}

int policy_load(struct policy *policy, const struct policy_flags *flags, bool for_use,
                struct error *err)
{
    *policy = (struct policy){ .secret_count = json_array_size(flags->secrets),
                               .share_count = json_array_size(flags->shares),
                               .project_count = json_array_size(flags->projects),
                               .mounts = json_array(),
                               .registry_env = json_object(),
                               .registry_files = json_object(),
                               .ca_files = json_object() };
    policy->secrets = xzalloc(policy->secret_count * sizeof *policy->secrets);
    policy->shares = xzalloc(policy->share_count * sizeof *policy->shares);
    policy->projects = xzalloc(policy->project_count * sizeof *policy->projects);

    for (size_t i = 0; i < policy->secret_count; i++)
        if (secret_load(&policy->secrets[i], string_at(flags->secrets, i), for_use, err) < 0)
            return -1;
    for (size_t i = 0; i < policy->share_count; i++)
        if (load_share(&policy->shares[i], "--share", string_at(flags->shares, i), err) < 0)
            return -1;
    for (size_t i = 0; i < policy->project_count; i++)
        if (load_share(&policy->projects[i], "--project", string_at(flags->projects, i), err) < 0)
            return -1;
    if (check_nesting(policy, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(flags->mounts); i++)
        if (load_mount(policy, string_at(flags->mounts, i), err) < 0)
            return -1;
    if (load_git_hosts(policy, flags->git_hosts, err) < 0 ||
        host_rules_read(&policy->hosts, flags->hosts, err) < 0)
        return -1;
    policy->named_host_count = policy->hosts.count;
    if (for_use)
        load_registries(policy, flags);
    for (size_t i = 0; for_use && i < policy->secret_count; i++)
        warn_of_secret(policy, &policy->secrets[i]);
    return 0;
}
