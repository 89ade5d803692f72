/* Maven can print its settings only with a plugin that it must first download, so they are read
 * here: the user's file, and then the installation's.
 *
 * A password may be in any element, even a property. So the sandbox's file is not a filtered copy:
 * it is built from the few elements that say where to download from. */
#include "policy/maven.h"

#include "base/memory.h"
#include "base/text.h"
#include "net/http.h"
#include "os/fd.h"
#include "os/subprocess.h"
#include "policy/registry_files.h"
#include "policy/registry_url.h"
#include "policy/xml.h"

#define CENTRAL "https://repo.maven.apache.org/maven2"

struct settings {
    struct policy *policy;
    json_t *mirrors, *servers; /* the host's elements, by id */
    json_t *logins;            /* the sandbox's <server> elements as text, by id */
    struct buffer mirrors_out, profiles_out;
    bool has_registry;
};

/* Merges the files' <LIST><ITEM> elements by id, as Maven does. */
static json_t *collect(const json_t *files, const char *list, const char *item)
{
    json_t *by_id = json_object(), *file, *element;
    size_t i, j;
    json_array_foreach (files, i, file)
        json_array_foreach (xml_children(xml_child(file, list), item), j, element) {
            const char *id = *xml_text(element, "id") ? xml_text(element, "id") : "default";
            if (!json_object_get(by_id, id))
                json_object_set(by_id, id, element);
        }
    return by_id;
}

/* Expands ${env.NAME} and a profile's ${PROPERTY}, and leaves unknown names as they are. The caller
 * frees the result. */
static char *expand(const char *text, const json_t *profile)
{
    auto_buffer struct buffer result = { 0 };
    for (const char *start, *end; (start = strstr(text, "${")) && (end = strchr(start, '}'));
         text = end + 1) {
        auto_free char *name = xstrndup(start + 2, (size_t)(end - start - 2));
        const char *value = starts_with(name, "env.")
                                ? getenv(name + strlen("env.")) ?: ""
                                : xml_text(xml_child(profile, "properties"), name);
        buffer_append(&result, text, (size_t)((*value ? start : end + 1) - text));
        buffer_puts(&result, value);
    }
    return xasprintf("%s%s", buffer_text(&result), text);
}

/* Puts the login of the <server> with this id into the URL, where registry_url_allow looks for one.
 * The caller frees the result. */
static char *add_login(const struct settings *settings, const char *id, const char *url)
{
    const json_t *server = json_object_get(settings->servers, id);
    auto_free char *user = expand(xml_text(server, "username"), NULL);
    auto_free char *password = expand(xml_text(server, "password"), NULL);
    const char *host = strstr(url, "://");
    if (!host || !*password || memchr(host + 3, '@', strcspn(host + 3, "/")))
        return xstrdup(url);
    auto_buffer struct buffer login = { 0 };
    append_percent_encoded(&login, user);
    buffer_puts(&login, ":");
    append_percent_encoded(&login, password);
    return xasprintf("%.*s%s@%s", (int)(host + 3 - url), url, login.data, host + 3);
}

/* The reverse: moves the placeholders from the sandbox's URL to a <server>. */
static void move_login(char *url, struct buffer *server)
{
    char *user = strstr(url, "://") + 3, *at = memchr(user, '@', strcspn(user, "/"));
    if (!at)
        return;
    auto_free char *login = xstrndup(user, (size_t)(at - user));
    char *password = login;
    xml_append(server, "username", strsep(&password, ":"));
    xml_append(server, "password", password);
    memmove(user, at + 1, strlen(at + 1) + 1);
}

/* Returns the header's value with a placeholder, or NULL unless it is one of the host's secrets.
 * The caller frees the result. */
static char *replace_token(const struct policy *policy, const struct endpoint *host,
                           const char *value)
{
    const char *scheme = starts_with(value, "Bearer ") ? "Bearer " : "";
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        if (secret_is_for(secret, host) && streq(value + strlen(scheme), secret->value))
            return xasprintf("%s%s", scheme, secret->placeholder);
    }
    return NULL;
}

/* Some registries, such as GitLab's, take a token in a header instead of a login. */
static void add_headers(const struct settings *settings, const char *id, const char *url,
                        struct buffer *server)
{
    const json_t *given = xml_child(json_object_get(settings->servers, id), "configuration");
    const json_t *headers = xml_children(xml_child(given, "httpHeaders"), "property");
    struct http_url parsed;
    if (!headers || !http_parse_url(url, &parsed))
        return;
    endpoint_unalias(&parsed.endpoint);
    auto_free char *host = endpoint_as_rule(&parsed.endpoint);
    size_t i;
    json_t *header;
    buffer_puts(server, "<configuration><httpHeaders>");
    json_array_foreach (headers, i, header) {
        auto_free char *real = expand(xml_text(header, "value"), NULL);
        auto_free char *value = replace_token(settings->policy, &parsed.endpoint, real);
        if (!value) {
            log_line("Maven's header %.100s is not passed to sandboxes. If it is needed, put its "
                     "token in a variable and add --secret NAME@%s.",
                     xml_text(header, "name"), host);
            continue;
        }
        buffer_puts(server, "<property>");
        xml_append(server, "name", xml_text(header, "name"));
        xml_append(server, "value", value);
        buffer_puts(server, "</property>");
    }
    buffer_puts(server, "</httpHeaders></configuration>");
}

/* Returns the URL for the sandbox, or NULL. The caller frees it. */
static char *allow(struct settings *settings, const char *id, const char *url)
{
    auto_free char *with_login = add_login(settings, id, url);
    char *clean = strstr(url, "${") ? NULL : registry_url_allow(settings->policy, with_login);
    if (!clean) {
        log_line("Maven's repository '%.100s' is not allowed, as its URL is not http or https, or "
                 "has a variable that is not set.",
                 id);
        return NULL;
    }
    auto_buffer struct buffer server = { 0 };
    xml_append(&server, "id", id);
    move_login(clean, &server);
    add_headers(settings, id, clean, &server);
    json_set_string(settings->logins, id, server.data);
    settings->has_registry = true;
    return clean;
}

static bool is_external(const char *url)
{
    const char *host = strstr(url, "://");
    auto_free char *name = host ? xstrndup(host + 3, strcspn(host + 3, ":/")) : NULL;
    return name && *name && !streq(name, "localhost") && !streq(name, "127.0.0.1");
}

/* Matches a repository against a <mirrorOf>, such as "*,!snapshots". */
static bool matches(const char *patterns, const char *id, const char *url)
{
    bool is_match = false;
    auto_free char *copy = xstrdup(patterns);
    for (char *rest = copy, *pattern; (pattern = strsep(&rest, ","));) {
        if (streq(pattern + (*pattern == '!'), id))
            return *pattern != '!';
        is_match |=
            streq(pattern, "*") || (streq(pattern, "external:*") && is_external(url)) ||
            (streq(pattern, "external:http:*") && is_external(url) && starts_with(url, "http:"));
    }
    return is_match;
}

static bool is_mirrored(const struct settings *settings, const char *id, const char *url)
{
    const char *key;
    json_t *mirror;
    json_object_foreach (settings->mirrors, key, mirror)
        if (matches(xml_text(mirror, "mirrorOf"), id, url))
            return true;
    return false;
}

static void write_mirror(struct settings *settings, const char *id, const char *mirror_of,
                         const char *url, bool is_blocked)
{
    struct buffer *out = &settings->mirrors_out;
    buffer_puts(out, "<mirror>");
    xml_append(out, "id", id);
    xml_append(out, "mirrorOf", mirror_of);
    xml_append(out, "url", url);
    xml_append(out, "blocked", is_blocked ? "true" : "");
    buffer_puts(out, "</mirror>\n");
}

static void add_mirror(struct settings *settings, const char *id, const json_t *mirror)
{
    bool is_blocked = streq(xml_text(mirror, "blocked"), "true");
    auto_free char *given = expand(xml_text(mirror, "url"), NULL);
    auto_free char *url = is_blocked ? xstrdup("http://0.0.0.0/") : allow(settings, id, given);
    if (url)
        write_mirror(settings, id, xml_text(mirror, "mirrorOf"), url, is_blocked);
}

/* Copies the named children of <NAME>, if `parent` has one. */
static void copy_group(struct buffer *out, const json_t *parent, const char *name,
                       const char *const *children)
{
    const json_t *group = xml_child(parent, name);
    if (!group)
        return;
    buffer_printf(out, "<%s>", name);
    for (; *children; children++)
        xml_append(out, *children, xml_text(group, *children));
    buffer_printf(out, "</%s>", name);
}

/* Maven never contacts a repository that has a mirror, so its host is not allowed. Only its scheme
 * matters, to <mirrorOf>. */
static char *repository_url(struct settings *settings, const char *id, const char *given)
{
    if (is_mirrored(settings, id, given))
        return xasprintf("%s://mirrored.invalid", starts_with(given, "http:") ? "http" : "https");
    char *url = allow(settings, id, given);
    /* Under its alias, the host's localhost would count as external, and Maven blocks plain HTTP to
     * those. A mirror is exempt. */
    if (url && !is_external(given))
        write_mirror(settings, id, id, url, false);
    return url;
}

static void add_repositories(struct settings *settings, const json_t *profile, const char *list,
                             const char *item)
{
    static const char *const rules[] = { "enabled", "updatePolicy", "checksumPolicy", NULL };
    struct buffer *out = &settings->profiles_out;
    size_t i;
    json_t *repository;
    buffer_printf(out, "<%s>\n", list);
    json_array_foreach (xml_children(xml_child(profile, list), item), i, repository) {
        const char *id = xml_text(repository, "id");
        auto_free char *given = expand(xml_text(repository, "url"), profile);
        auto_free char *url = *id ? repository_url(settings, id, given) : NULL;
        if (!url)
            continue;
        buffer_printf(out, "<%s>", item);
        xml_append(out, "id", id);
        xml_append(out, "url", url);
        copy_group(out, repository, "releases", rules);
        copy_group(out, repository, "snapshots", rules);
        buffer_printf(out, "</%s>\n", item);
    }
    buffer_printf(out, "</%s>\n", list);
}

static void add_profile(struct settings *settings, const char *id, const json_t *profile)
{
    struct buffer *out = &settings->profiles_out;
    const json_t *activation = xml_child(profile, "activation");
    buffer_puts(out, "<profile>");
    xml_append(out, "id", id);
    buffer_puts(out, "<activation>");
    xml_append(out, "activeByDefault", xml_text(activation, "activeByDefault"));
    xml_append(out, "jdk", xml_text(activation, "jdk"));
    copy_group(out, activation, "property", (const char *[]){ "name", "value", NULL });
    copy_group(out, activation, "os", (const char *[]){ "name", "family", "arch", NULL });
    copy_group(out, activation, "file", (const char *[]){ "exists", "missing", NULL });
    buffer_puts(out, "</activation>\n");
    add_repositories(settings, profile, "repositories", "repository");
    add_repositories(settings, profile, "pluginRepositories", "pluginRepository");
    buffer_puts(out, "</profile>\n");
}

static void write_settings(const struct settings *settings, const json_t *files)
{
    auto_buffer struct buffer out = { 0 };
    const char *id;
    json_t *login, *file, *active;
    size_t i, j;
    buffer_printf(&out,
                  "<settings>\n<mirrors>\n%s</mirrors>\n<profiles>\n%s</profiles>\n<servers>\n",
                  buffer_text(&settings->mirrors_out), buffer_text(&settings->profiles_out));
    json_object_foreach (settings->logins, id, login)
        buffer_printf(&out, "<server>%s</server>\n", json_string_value(login));
    buffer_puts(&out, "</servers>\n<activeProfiles>");
    json_array_foreach (files, i, file)
        json_array_foreach (xml_children(xml_child(file, "activeProfiles"), "activeProfile"), j,
                            active)
            xml_append(&out, "activeProfile", xml_own_text(active));
    buffer_puts(&out, "</activeProfiles>\n</settings>\n");
    registry_file_add(settings->policy, REGISTRY_MAVEN_SETTINGS, &out);
}

void maven_apply_settings(struct policy *policy, const json_t *files)
{
    json_auto_t *mirrors = collect(files, "mirrors", "mirror");
    json_auto_t *servers = collect(files, "servers", "server");
    json_auto_t *profiles = collect(files, "profiles", "profile");
    json_auto_t *logins = json_object();
    struct settings settings = {
        .policy = policy, .mirrors = mirrors, .servers = servers, .logins = logins
    };
    const char *id;
    json_t *element;
    json_object_foreach (mirrors, id, element)
        add_mirror(&settings, id, element);
    json_object_foreach (profiles, id, element)
        add_profile(&settings, id, element);
    if (settings.has_registry)
        write_settings(&settings, files);
    if (!is_mirrored(&settings, "central", CENTRAL))
        free(registry_url_allow_bare(policy, CENTRAL));
    buffer_clear(&settings.mirrors_out);
    buffer_clear(&settings.profiles_out);
}

/* Returns false if the file exists but is unusable. */
static bool read_settings(const char *directory, const char *name, json_t *files)
{
    auto_free char *path = path_join(directory, name);
    auto_buffer struct buffer text = { 0 };
    struct error err;
    json_t *root = NULL;
    if (read_file_at(AT_FDCWD, path, MIB, &text) == 0)
        root = xml_parse(buffer_text(&text), text.length, &err);
    else if (errno == ENOENT || errno == ENOTDIR)
        return true;
    else
        error_set(&err, ERR_UNAVAILABLE, "%m");
    if (!root)
        log_line("Cannot read %s (%s), so Maven's repositories are not allowed. Repair it, or add "
                 "--allow-public-registries.",
                 path, err.message);
    return json_array_append_new(files, root) == 0;
}

void maven_find_registries(struct policy *policy)
{
    json_auto_t *files = json_array();
    auto_free char *mvn = subprocess_find("mvn");
    auto_free char *bin = mvn ? path_parent(mvn) : NULL;
    const char *home = getenv("HOME") ?: "";
    if ((*home == '/' && !read_settings(home, ".m2/settings.xml", files)) ||
        (bin && !read_settings(bin, "../conf/settings.xml", files)))
        return;
    if (mvn || subprocess_exists("gradle") || json_array_size(files) > 0)
        maven_apply_settings(policy, files);
}
