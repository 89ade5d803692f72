#include "policy/registries.h"

#include "base/base64.h"
#include "base/text.h"
#include "net/http.h"
#include "policy/apt.h"
#include "policy/host_tool.h"
#include "policy/maven.h"
#include "policy/registry_files.h"
#include "policy/registry_url.h"
#include "wire/protocol.h"

#define SPACES " \t\r\n"

/* Allows each URL in a whitespace-separated list, and appends the sanitized URLs to `into`. Returns
 * their number. */
static size_t allow_all(struct policy *policy, const char *words, const char *separator,
                        struct buffer *into)
{
    size_t count = 0;
    auto_free char *copy = xstrdup(words);
    for (char *rest = copy, *word; (word = strsep(&rest, SPACES));) {
        auto_free char *url = registry_url_allow(policy, word);
        if (url)
            buffer_printf(into, "%s%s", count++ > 0 ? separator : "", url);
    }
    return count;
}

static void set_env(struct policy *policy, const char *name, const struct buffer *value)
{
    if (value->length > 0)
        json_set_string(policy->registry_env, name, value->data);
}

static void set_file(struct policy *policy, const char *variable, const char *name,
                     const struct buffer *content)
{
    auto_free char *path = xasprintf(GUEST_NETWORK "/%s", name);
    registry_file_add(policy, path, content);
    json_set_string(policy->registry_env, variable, path);
}

static void add_ca_file(struct policy *policy, const char *setting, const char *path)
{
    if (*path == '/')
        json_set_string(policy->ca_files, setting, path);
}

/* Finds a setting in the output of `pip config list`, whose lines are SECTION.KEY='VALUE' with
 * newlines written as \n. The caller frees the result. */
static char *pip_setting(const char *output, const char *key, const char *fallback)
{
    static const char *const sections[] = { ":env:", "install", "global" };
    auto_free char *lines = xasprintf("\n%s", output);
    for (size_t i = 0; i < ARRAY_LEN(sections); i++) {
        auto_free char *start = xasprintf("\n%s.%s=", sections[i], key);
        const char *found = strstr(lines, start);
        if (!found)
            continue;
        found += strlen(start);
        size_t length = strcspn(found, "\n");
        char *value = length < 2 ? xstrdup("") : xstrndup(found + 1, length - 2);
        for (char *escape; (escape = strstr(value, "\\n"));)
            escape[0] = escape[1] = ' ';
        return value;
    }
    return xstrdup(fallback);
}

/* pip uses plain HTTP only for hosts listed in trusted-host. */
static void list_plain_hosts(const struct buffer *urls, struct buffer *into)
{
    for (const char *at = buffer_text(urls); (at = strstr(at, "http://"));) {
        at += strlen("http://");
        size_t credentials = strcspn(at, "@/ ");
        at += at[credentials] == '@' ? credentials + 1 : 0;
        buffer_printf(into, " %.*s", (int)strcspn(at, "/ "), at);
    }
}

static void parse_pip(struct policy *policy, char *output)
{
    auto_free char *first = pip_setting(output, "index-url", "https://pypi.org/simple");
    auto_free char *others = pip_setting(output, "extra-index-url", "");
    auto_free char *links = pip_setting(output, "find-links", "");
    auto_free char *trusted = pip_setting(output, "trusted-host", "");
    auto_free char *ca_file = pip_setting(output, "cert", "");
    add_ca_file(policy, "pip's cert", ca_file);
    auto_buffer struct buffer index = { 0 }, extra = { 0 }, pages = { 0 }, hosts = { 0 };
    allow_all(policy, first, " ", &index);
    allow_all(policy, others, " ", &extra);
    allow_all(policy, links, " ", &pages);
    buffer_puts(&hosts, strchr(trusted, '@') ? "" : trusted);
    list_plain_hosts(&index, &hosts);
    list_plain_hosts(&extra, &hosts);
    list_plain_hosts(&pages, &hosts);

    set_env(policy, "PIP_INDEX_URL", &index);
    set_env(policy, "PIP_EXTRA_INDEX_URL", &extra);
    set_env(policy, "PIP_FIND_LINKS", &pages);
    set_env(policy, "PIP_TRUSTED_HOST", &hosts);
    set_env(policy, "UV_INDEX_URL", &index);
    set_env(policy, "UV_EXTRA_INDEX_URL", &extra);
}

static void add_npm_credentials(struct buffer *file, const char *url, const struct secret *secret)
{
    const char *host = strstr(url, "//") + 2;
    auto_free char *whole = xasprintf("%s:%s", secret->placeholder, secret->placeholder);
    buffer_printf(file, "//%.*s/:", (int)strcspn(host, "/"), host);
    if (strchr(secret->value, ':')) {
        buffer_puts(file, "_auth=");
        base64_encode(file, whole, strlen(whole));
    } else {
        buffer_printf(file, "_authToken=%s", secret->placeholder);
    }
    buffer_puts(file, "\n");
}

static void parse_npm(struct policy *policy, char *output)
{
    json_auto_t *settings = json_parse_object(output, strlen(output));
    auto_buffer struct buffer file = { 0 };
    bool is_on_loopback = false, has_scopes = false;
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value) {
        const struct secret *secret;
        bool is_scope = key[0] == '@' && streq(key + strcspn(key, ":" SPACES), ":registry");
        auto_free char *url =
            is_scope || streq(key, "registry")
                ? registry_url_allow_npm(policy, json_string_value(value) ?: "", &secret)
                : NULL;
        if (!url)
            continue;
        buffer_printf(&file, "%s=%s\n", key, url);
        if (secret)
            add_npm_credentials(&file, url, secret);
        has_scopes |= is_scope;
        is_on_loopback |= !is_scope && strstr(url, "//" HOST_ALIAS);
    }
    if (settings && !json_object_get(settings, "registry"))
        log_line(
            "npm hides its registry's URL, as it seems to hold a token, so that registry is not "
            "allowed. Give npm the token as _authToken, and sandpit as a --secret.");
    /* A registry on loopback returns package URLs with a loopback address, which is wrong inside a
     * sandbox, so npm must rewrite them. It can rewrite one host or all. Choose all, which also
     * covers lock files, unless there are scoped registries. */
    struct http_url real;
    if (is_on_loopback && has_scopes &&
        http_parse_url(json_get_string(settings, "registry", ""), &real))
        buffer_printf(&file, "replace-registry-host=%s\n", real.endpoint.host);
    else if (is_on_loopback)
        buffer_puts(&file, "replace-registry-host=always\n");
    set_file(policy, "npm_config_globalconfig", "npmrc", &file);
    add_ca_file(policy, "npm's cafile", json_get_string(settings, "cafile", ""));
}

/* conda prints some URLs as objects, while mamba prints only strings. The caller frees the
 * result. */
static char *conda_url(const json_t *value, const char *fallback)
{
    if (!json_is_object(value))
        return xstrdup(json_string_value(value) ?: fallback);
    return xasprintf("%s://%s/%s", json_get_string(value, "scheme", "https"),
                     json_get_string(value, "location", ""), json_get_string(value, "name", ""));
}

static void add_conda_channel(struct policy *policy, const char *url, json_t *channels)
{
    auto_free char *clean = registry_url_allow(policy, url);
    if (clean)
        json_array_append_new(channels, json_string(clean));
}

static void parse_conda(struct policy *policy, char *output)
{
    json_auto_t *settings = json_parse_object(output, strlen(output)), *channels = json_array();
    const json_t *named = json_object_get(settings, "channels");
    const json_t *defaults = json_object_get(settings, "default_channels");
    auto_free char *given =
        conda_url(json_object_get(settings, "channel_alias"), "https://conda.anaconda.org");
    auto_free char *alias = registry_url_allow(policy, given);

    for (size_t i = 0; i < json_array_size(named); i++) {
        auto_free char *name = conda_url(json_array_get(named, i), "");
        if (strchr(name, ':'))
            add_conda_channel(policy, name, channels);
        else if (!streq(name, "defaults") && !starts_with(name, "t/")) /* t/TOKEN/NAME */
            json_array_append_new(channels, json_string(name));
        for (size_t j = 0; streq(name, "defaults") && j < MAX(json_array_size(defaults), 1); j++) {
            auto_free char *url =
                conda_url(json_array_get(defaults, j), "https://repo.anaconda.com/pkgs/main");
            add_conda_channel(policy, url, channels);
        }
    }
    json_auto_t *inside = json_pack("{s:s*, s:O*}", "channel_alias", alias, "channels",
                                    json_array_size(channels) > 0 ? channels : NULL);
    auto_buffer struct buffer file = { 0 };
    json_append_dump(&file, inside); /* JSON is valid YAML */
    set_file(policy, "CONDARC", "condarc", &file);
    add_ca_file(policy, "conda's ssl_verify", json_get_string(settings, "ssl_verify", ""));
}

static void parse_cargo(struct policy *policy, char *output)
{
    json_auto_t *settings = json_parse_object(output, strlen(output));
    const json_t *sources = json_object_get(settings, "source");
    const char *name = json_get_string(json_object_get(sources, "crates-io"), "replace-with", "");
    const json_t *registry = json_object_get(json_object_get(settings, "registries"), name);
    const char *mirror = json_get_string(json_object_get(sources, name), "registry",
                                         json_get_string(registry, "index", NULL));
    const char *kind = mirror && starts_with(mirror, "sparse+") ? "sparse+" : "";
    auto_free char *url =
        registry_url_allow_bare(policy, mirror ? mirror + strlen(kind) : "https://index.crates.io");
    add_ca_file(policy, "cargo's http.cainfo",
                json_get_string(json_object_get(settings, "http"), "cainfo", ""));
    if (!mirror || !url)
        return;
    auto_buffer struct buffer file = { 0 };
    buffer_printf(&file,
                  "[source.crates-io]\nreplace-with = \"host\"\n\n"
                  "[source.host]\nregistry = \"%s%s\"\n",
                  kind, url);
    registry_file_add(policy, REGISTRY_CARGO_CONFIG, &file);
}

/* GOSUMDB is "off", or "NAME[+KEY] [URL]". Go asks that host unless the proxy mirrors it. */
static void allow_go_checksums(struct policy *policy, const char *setting)
{
    if (streq(setting, "off")) {
        json_set_string(policy->registry_env, "GOSUMDB", "off");
        return;
    }
    int key_length = (int)strcspn(setting, " ");
    auto_free char *given = setting[key_length]
                                ? trim_whitespace(setting + key_length)
                                : xasprintf("https://%.*s", (int)strcspn(setting, "+"), setting);
    auto_free char *url = registry_url_allow(policy, given);
    if (!url)
        return;
    auto_free char *inside =
        setting[key_length] ? xasprintf("%.*s %s", key_length, setting, url) : xstrdup(setting);
    json_set_string(policy->registry_env, "GOSUMDB", inside);
}

static void parse_go(struct policy *policy, char *output)
{
    json_auto_t *settings = json_parse_object(output, strlen(output));
    auto_buffer struct buffer proxies = { 0 };
    auto_free char *list = xstrdup(json_get_string(settings, "GOPROXY", ""));
    for (char *separator; (separator = strpbrk(list, ",|"));)
        *separator = ' ';
    size_t first = policy->registry_paths.count;
    allow_all(policy, list, ",", &proxies);
    registry_paths_mark_go(&policy->registry_paths, first);
    set_env(policy, "GOPROXY", &proxies);
    allow_go_checksums(policy, json_get_string(settings, "GOSUMDB", ""));
    const char *unchecked = json_get_string(settings, "GONOSUMDB", "");
    if (*unchecked)
        json_set_string(policy->registry_env, "GONOSUMDB", unchecked);
}

static void parse_gem(struct policy *policy, char *output)
{
    auto_buffer struct buffer file = { 0 };
    buffer_puts(&file, "install: --user-install --no-document\n:sources:\n- ");
    if (allow_all(policy, output, "\n- ", &file) > 0)
        set_file(policy, "GEMRC", "gemrc", &file);
}

/* If two programs manage the same kind of package, the later one's settings win. */
static const struct manager {
    const char *argv[8];
    void (*parse_output)(struct policy *policy, char *output);
} managers[] = {
    { { "python3", "-m", "pip", "config", "list" }, parse_pip },
    { { "npm", "config", "list", "--json" }, parse_npm },
    { { APT_QUERY }, apt_parse_output },
    { { "micromamba", "config", "list", "--json" }, parse_conda },
    { { "conda", "config", "--show", "--json" }, parse_conda },
    { { "cargo", "-Zunstable-options", "config", "get", "--format=json" }, parse_cargo },
    { { "go", "env", "-json", "GOPROXY", "GOSUMDB", "GONOSUMDB" }, parse_go },
    { { "gem", "sources" }, parse_gem },
};

void registries_find(struct policy *policy)
{
    struct host_tool tools[ARRAY_LEN(managers)];
    for (size_t i = 0; i < ARRAY_LEN(managers); i++)
        tools[i] = host_tool_start(managers[i].argv);

    for (size_t i = 0; i < ARRAY_LEN(managers); i++) {
        auto_buffer struct buffer output = { 0 };
        buffer_reserve(&output, 0); /* so that empty output is "" and not NULL */
        if (host_tool_finish(&tools[i], &output))
            managers[i].parse_output(policy, output.data);
    }
    maven_find_registries(policy);
}
