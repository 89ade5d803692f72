#include "policy/registry_url.h"

#include <ctype.h>

#include "base/text.h"
#include "net/http.h"

/* Public registries that keep their files on a second host. */
static const char *const companions[][2] = {
    { "pypi.org", "files.pythonhosted.org" },  { "registry.npmjs.org", "registry.yarnpkg.com" },
    { "index.crates.io", "static.crates.io" }, { "rubygems.org", "index.rubygems.org" },
    { "proxy.golang.org", "sum.golang.org" },  { "repo.maven.apache.org", "repo1.maven.org" },
};

enum url_kind {
    URL_WITH_CREDENTIALS,
    URL_BARE,
    URL_NPM,
};

static void allow(struct policy *policy, const struct registry_path *path)
{
    auto_free char *host = endpoint_as_rule(&path->endpoint);
    struct host_rule rule;
    struct error err;
    if (host_rule_parse(host, &rule, &err) < 0)
        return;
    rule.download_only = true;
    host_rules_append(&policy->hosts, &rule);
    registry_paths_add(&policy->registry_paths, path);
}

void registry_host_allow(struct policy *policy, const char *host, bool is_npm)
{
    struct registry_path root = {
        .endpoint.port = 443, .real = "", .masked = "", .is_npm = is_npm
    };
    stpcpy(root.endpoint.host, host);
    allow(policy, &root);
}

static void allow_with_companion(struct policy *policy, const struct registry_path *path)
{
    allow(policy, path);
    for (size_t i = 0; i < ARRAY_LEN(companions); i++)
        if (streq(path->endpoint.host, companions[i][0]))
            registry_host_allow(policy, companions[i][1], path->is_npm);
}

/* Copies the path without its query or conda's /t/TOKEN. Escapes characters that could be syntax in
 * a configuration file. */
static void append_path(struct buffer *into, const char *path)
{
    for (const char *at = path; *at && *at != '?' && *at != '#'; at++) {
        if (starts_with(at, "/t/"))
            at += strlen("/t/") + strcspn(at + strlen("/t/"), "/?#") - 1;
        else if (isalnum((unsigned char)*at) || strchr("/-._~%+@:=", *at))
            buffer_append(into, at, 1);
        else
            buffer_printf(into, "%%%02X", (unsigned char)*at);
    }
}

/* Returns a copy of the path with its tokens masked. The caller frees it. */
static char *mask_path(const struct policy *policy, const struct endpoint *endpoint,
                       const char *path)
{
    char *masked = xstrdup(path);
    registry_path_mask(masked, NULL);
    for (size_t i = 0; i < policy->secret_count; i++)
        if (secret_is_for(&policy->secrets[i], endpoint))
            registry_path_mask(masked, policy->secrets[i].value);
    return masked;
}

/* Chooses the host's secret, preferring one that appears in `credentials`. Returns NULL if the
 * proxy would refuse to send a secret over this connection. */
static const struct secret *secret_for(const struct policy *policy, const struct http_url *url,
                                       const char *credentials)
{
    const char *host = url->endpoint.host;
    if (!url->is_secure && !host_is_sandbox_local(host) && !host_is_loopback(host))
        return NULL;
    for (size_t i = 0; i < policy->secret_count; i++)
        if (secret_is_for(&policy->secrets[i], &url->endpoint) &&
            strstr(credentials, policy->secrets[i].value))
            return &policy->secrets[i];
    return policy_secret_for(policy, &url->endpoint);
}

/* The user name may itself be a token, so keep it only if the secret is exactly the password. */
static void append_credentials(struct buffer *into, const struct secret *secret,
                               const char *credentials)
{
    size_t user =
        strspn(credentials, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._");
    const char *password = credentials + user + 1;
    if (credentials[user] == ':' && streq(password, secret->value) &&
        strstr(credentials, password) == password)
        buffer_append(into, credentials, user);
    else
        buffer_puts(into, secret->placeholder);
    buffer_printf(into, ":%s@", secret->placeholder);
}

static char *allow_url(struct policy *policy, const char *url, enum url_kind kind,
                       const struct secret **secret)
{
    const char *start = strstr(url, "://");
    if (!start)
        return NULL;
    start += strlen("://");
    const char *at = memrchr(start, '@', strcspn(start, "/"));
    auto_free char *bare = xasprintf("%.*s%s", (int)(start - url), url, at ? at + 1 : start);
    struct http_url parsed;
    if (!http_parse_url(bare, &parsed))
        return NULL;

    struct endpoint *endpoint = &parsed.endpoint;
    auto_free char *rule = endpoint_as_rule(endpoint);
    auto_buffer struct buffer path = { 0 };
    buffer_reserve(&path, 0);
    append_path(&path, parsed.path);
    auto_free char *masked = mask_path(policy, endpoint, path.data);
    allow_with_companion(policy,
                         &(struct registry_path){ *endpoint, path.data, masked, parsed.is_secure,
                                                  kind == URL_NPM, false });
    if (!streq(masked, path.data))
        log_line("The registry %s seems to have a token in its path. Sandboxes get %s, and the "
                 "proxy fills it in.",
                 rule, masked);

    auto_free char *credentials = percent_decode(start, at ? (size_t)(at - start) : 0);
    *secret = secret_for(policy, &parsed, credentials);
    if (!at && *secret && strstr(parsed.path, (*secret)->value)) /* it is a path token */
        *secret = NULL;
    if (at && !*secret)
        log_line("The credentials for the registry %s are not passed to sandboxes. If they are "
                 "needed, put "
                 "USER:PASSWORD in a variable and add --secret NAME@%s, which needs https.",
                 rule, rule);
    if (host_is_sandbox_local(endpoint->host))
        stpcpy(endpoint->host, HOST_ALIAS);
    if (endpoint->port == (parsed.is_secure ? 443 : 80))
        endpoint->port = 0;
    auto_free char *authority = endpoint_format(endpoint);
    auto_buffer struct buffer clean = { 0 };
    buffer_puts(&clean, parsed.is_secure ? "https://" : "http://");
    if (*secret && kind == URL_WITH_CREDENTIALS)
        append_credentials(&clean, *secret, credentials);
    buffer_puts(&clean, authority);
    buffer_puts(&clean, masked);
    return xstrdup(clean.data);
}

char *registry_url_allow(struct policy *policy, const char *url)
{
    return allow_url(policy, url, URL_WITH_CREDENTIALS, &(const struct secret *){ NULL });
}

char *registry_url_allow_bare(struct policy *policy, const char *url)
{
    return allow_url(policy, url, URL_BARE, &(const struct secret *){ NULL });
}

char *registry_url_allow_npm(struct policy *policy, const char *url, const struct secret **secret)
{
    return allow_url(policy, url, URL_NPM, secret);
}

void registry_file_add(struct policy *policy, const char *path, const struct buffer *content)
{
    json_object_set_new(policy->registry_files, path, json_base64(content->data, content->length));
}
