#include "policy/registry_url.h"

#include <ctype.h>

#include "base/base64.h"
#include "base/text.h"
#include "net/http.h"

/* Public registries that keep their files on a second host. */
static const char *const companions[][2] = {
    { "pypi.org", "files.pythonhosted.org" },  { "registry.npmjs.org", "registry.yarnpkg.com" },
    { "index.crates.io", "static.crates.io" }, { "rubygems.org", "index.rubygems.org" },
    { "proxy.golang.org", "sum.golang.org" },
};

static void allow(struct policy *policy, const char *host)
{
    struct host_rule rule;
    struct error err;
    if (host_rule_parse(host, &rule, &err) == 0)
        rules_append(&policy->hosts, &rule);
}

/* Without its query, and without conda's /t/TOKEN. What a settings file might take for its own
 * syntax is escaped. */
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

char *registry_url_admit(struct policy *policy, const char *url)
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
    allow(policy, rule);
    for (size_t i = 0; i < ARRAY_LEN(companions); i++)
        if (streq(endpoint->host, companions[i][0]))
            allow(policy, companions[i][1]);

    if (host_is_inside(endpoint->host))
        stpcpy(endpoint->host, HOST_ALIAS);
    if (endpoint->port == (parsed.is_secure ? 443 : 80))
        endpoint->port = 0;
    auto_free char *authority = endpoint_format(endpoint);
    auto_buffer struct buffer clean = { 0 };
    buffer_printf(&clean, "http%s://%s", parsed.is_secure ? "s" : "", authority);
    append_path(&clean, parsed.path);
    return xstrdup(clean.data);
}

void registry_file_add(struct policy *policy, const char *path, const struct buffer *content)
{
    auto_buffer struct buffer encoded = { 0 };
    base64_encode(&encoded, content->data, content->length);
    json_set_string(policy->registry_files, path, buffer_text(&encoded));
}
