#include "policy/policy.h"

#include <ctype.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/text.h"

static const char *const default_git_hosts[] = { "github.com", "gitlab.com", "bitbucket.org",
                                                 "codeberg.org" };

static const char *word_at(const json_t *words, size_t index)
{
    return json_string_value(json_array_get(words, index));
}

static int load_git_hosts(struct policy *policy, const json_t *given, struct error *err)
{
    bool by_default = json_array_size(given) == 0;
    policy->git_host_count = by_default ? ARRAY_LEN(default_git_hosts) : json_array_size(given);
    policy->git_hosts = xzalloc(policy->git_host_count * sizeof *policy->git_hosts);
    for (size_t i = 0; i < policy->git_host_count; i++) {
        if (host_rule_parse(by_default ? default_git_hosts[i] : word_at(given, i),
                            &policy->git_hosts[i], err) < 0)
            return -1;
        policy->git_hosts[i].is_default = by_default;
    }
    return 0;
}

/* The text is never shown, since a value may have been typed in place of its name. */
static int load_secret(struct secret *secret, const char *text, bool needed, struct error *err)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    if (length == 0 || text[length] != '@' || !endpoint_parse(text + length + 1, &secret->endpoint))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--secret takes NAME@HOST[:PORT], where NAME is a variable of the server's and "
                    "HOST is one host, such as GITHUB_TOKEN@github.com.");
    secret->name = xstrndup(text, length);
    secret->value = getenv(secret->name) ?: "";
    if (needed && !*secret->value)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The variable that --secret names for %s is not set. Some clients pass only "
                    "the variables listed in their own settings for the server.",
                    secret->endpoint.host);
    return 0;
}

static char *resolve_folder(const char *flag, const char *path, struct error *err)
{
    struct stat status;
    auto_free char *real = realpath(path, NULL);
    if (real && stat(real, &status) == 0 && S_ISDIR(status.st_mode))
        return xstrdup(real);
    error_set(err, ERR_INVALID_ARGUMENT, "%s takes a folder that exists, and %s is none.", flag,
              path);
    return NULL;
}

static int load_share(struct share *share, const char *text, struct error *err)
{
    const char *colon = strrchr(text, ':');
    share->writable = colon && streq(colon, ":rw");
    bool has_mode = share->writable || (colon && streq(colon, ":ro"));
    auto_free char *path = xstrndup(text, has_mode ? (size_t)(colon - text) : strlen(text));
    share->path = resolve_folder("--share", path, err);
    return share->path ? 0 : -1;
}

static int check_nesting(const struct policy *policy, struct error *err)
{
    const struct share *end = policy->shares + policy->share_count;
    for (const struct share *outer = policy->shares; outer < end; outer++)
        for (const struct share *inner = policy->shares; inner < end; inner++)
            if (outer->writable && !inner->writable && path_is_within(inner->path, outer->path))
                return fail(
                    err, ERR_INVALID_ARGUMENT,
                    "%s cannot be read-only inside the writable share %s. Share less of that one.",
                    inner->path, outer->path);
    return 0;
}

int policy_load(struct policy *policy, const struct policy_flags *flags, bool need_secrets,
                struct error *err)
{
    *policy = (struct policy){ .secret_count = json_array_size(flags->secrets),
                               .share_count = json_array_size(flags->shares),
                               .mounts = json_array() };
    policy->secrets = xzalloc(policy->secret_count * sizeof *policy->secrets);
    policy->shares = xzalloc(policy->share_count * sizeof *policy->shares);

    for (size_t i = 0; i < policy->secret_count; i++)
        if (load_secret(&policy->secrets[i], word_at(flags->secrets, i), need_secrets, err) < 0)
            return -1;
    for (size_t i = 0; i < policy->share_count; i++)
        if (load_share(&policy->shares[i], word_at(flags->shares, i), err) < 0)
            return -1;
    if (check_nesting(policy, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(flags->mounts); i++) {
        auto_free char *real = resolve_folder("--mount", word_at(flags->mounts, i), err);
        auto_free char *tidy = path_tidy(word_at(flags->mounts, i));
        if (!real)
            return -1;
        json_array_append_new(policy->mounts,
                              json_pack("{s:o, s:o}", "host_path", json_from_text(real), "path",
                                        json_from_text(tidy)));
    }
    return load_git_hosts(policy, flags->git_hosts, err);
}

void policy_clear(struct policy *policy)
{
    for (size_t i = 0; i < policy->secret_count; i++)
        free(policy->secrets[i].name);
    for (size_t i = 0; i < policy->share_count; i++)
        free(policy->shares[i].path);
    free(policy->secrets);
    free(policy->shares);
    free(policy->git_hosts);
    json_decref(policy->mounts);
}

int policy_check_git_host(const struct policy *policy, const struct endpoint *endpoint,
                          enum reach *reach, struct error *err)
{
    *reach = host_rules_match(policy->git_hosts, policy->git_host_count, endpoint);
    if (*reach != REACH_NONE)
        return 0;
    auto_free char *host = endpoint_as_rule(endpoint);
    return fail(err, ERR_DENIED,
                "Cloning from %s is not allowed. The operator can allow it with --git-host %s.",
                host, host);
}

const char *policy_secret_for(const struct policy *policy, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        if (streq(secret->endpoint.host, endpoint->host) &&
            port_matches(secret->endpoint.port, endpoint->port))
            return secret->value;
    }
    return NULL;
}
