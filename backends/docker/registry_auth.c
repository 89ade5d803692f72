#include "backends/docker/registry_auth.h"

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "image/reference.h"
#include "os/fd.h"
#include "os/subprocess.h"

#define DOCKER_HUB "docker.io"
#define DOCKER_HUB_KEY "https://index.docker.io/v1/"

/* Credential files, in the order that Podman reads them. The last two are Docker's. */
static const struct auth_file {
    const char *variable, *suffix;
} auth_files[] = {
    { "REGISTRY_AUTH_FILE", "" },
    { "XDG_RUNTIME_DIR", "/containers/auth.json" },
    { "HOME", "/.config/containers/auth.json" },
    { "DOCKER_CONFIG", "/config.json" },
    { "HOME", "/.docker/config.json" },
};

/* The registry host in a repository name, or in a credential file's key, which may be a URL. */
static char *registry_of(const char *text)
{
    text = strstr(text, "://") ? strstr(text, "://") + strlen("://") : text;
    auto_free char *host = xstrndup(text, strcspn(text, "/"));
    return xstrdup(streq(host, "index." DOCKER_HUB) ? DOCKER_HUB : host);
}

static json_t *entry_for(json_t *entries, const char *registry)
{
    const char *key;
    json_t *entry;
    json_object_foreach (entries, key, entry) {
        auto_free char *entry_registry = registry_of(key);
        if (streq(entry_registry, registry))
            return entry;
    }
    return NULL;
}

static json_t *run_credential_helper(const char *helper, const char *registry,
                                     struct timeout timeout)
{
    json_auto_t *argv = json_pack("[s+, s]", "docker-credential-", helper, "get");
    auto_buffer struct buffer output = { 0 };
    auto_subprocess struct subprocess program;
    if (subprocess_start(&program, argv, timeout) < 0 ||
        !subprocess_finish(&program, streq(registry, DOCKER_HUB) ? DOCKER_HUB_KEY : registry,
                           &output))
        return NULL;
    json_auto_t *answer = json_parse_object(buffer_text(&output), output.length);
    const char *user = json_get_string(answer, "Username", ""),
               *secret = json_get_string(answer, "Secret", "");
    if (!*secret)
        return NULL;
    return streq(user, "<token>") ? json_pack("{s:s}", "identitytoken", secret)
                                  : json_pack("{s:s, s:s}", "username", user, "password", secret);
}

static json_t *read_entry(const json_t *entry)
{
    const char *encoded = json_get_string(entry, "auth", "");
    auto_buffer struct buffer pair = { 0 };
    base64_decode(&pair, encoded, strlen(encoded));
    char *password = pair.data;
    const char *user = strsep(&password, ":");
    return password ? json_pack("{s:s, s:s, s:O*}", "username", user, "password", password,
                                "identitytoken", json_object_get(entry, "identitytoken"))
                    : NULL;
}

static json_t *read_auth_file(const struct auth_file *auth_file, const char *registry,
                              struct timeout timeout)
{
    const char *start = getenv(auth_file->variable);
    auto_free char *path = xasprintf("%s%s", start ?: "", auth_file->suffix);
    auto_buffer struct buffer text = { 0 };
    if (!start || read_file_at(AT_FDCWD, path, MIB, &text) < 0)
        return NULL;
    buffer_drop(&text, utf8_bom_length(buffer_text(&text), text.length));
    json_auto_t *settings = json_parse_object(buffer_text(&text), text.length);
    if (!settings && text.length > 0)
        log_line("%s is not a JSON object in UTF-8, so its credentials are not used. Log in again.",
                 path);
    const char *helper =
        json_string_value(entry_for(json_object_get(settings, "credHelpers"), registry))
            ?: json_get_string(settings, "credsStore", "");
    return (*helper ? run_credential_helper(helper, registry, timeout) : NULL)
               ?: read_entry(entry_for(json_object_get(settings, "auths"), registry));
}

char *registry_auth_header(const char *image, struct timeout timeout)
{
    struct image_reference name = image_reference_parse(image);
    auto_free char *registry = registry_of(name.repository);
    json_auto_t *credentials = NULL;
    for (size_t i = 0; !credentials && i < ARRAY_LEN(auth_files); i++)
        credentials = read_auth_file(&auth_files[i], registry, timeout);
    if (!credentials)
        return NULL;
    json_set_string(credentials, "serveraddress", registry);

    auto_buffer struct buffer text = { 0 }, encoded = { 0 };
    json_append_dump(&text, credentials);
    base64_encode(&encoded, text.data, text.length);
    for (char *at = encoded.data; (at = strpbrk(at, "+/"));) /* convert to base64url */
        *at = *at == '+' ? '-' : '_';
    return xasprintf("X-Registry-Auth: %s", encoded.data);
}
