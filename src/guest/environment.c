#include "guest/environment.h"

#include <stdio.h>

#include "base/text.h"
#include "guest/core/config.h"
#include "guest/net/egress/net_config.h"
#include "guest/sudo/first_use.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* Used where neither the backend nor the user sets a value. */
static const char *const default_variables[][2] = {
    { "PATH", GUEST_DEFAULT_PATH },
    { "HOME", GUEST_HOME },
    { "LANG", "C.UTF-8" },
    { "TERM", "dumb" },
    /* Output goes to a pipe, and nobody is there to page or to answer. */
    { "PYTHONUNBUFFERED", "1" },
    { "PAGER", "cat" },
    { "GIT_TERMINAL_PROMPT", "0" },
    { "DEBIAN_FRONTEND", "noninteractive" },
    /* Installs go to the home directory, which belongs to the sandbox. */
    { "PIP_BREAK_SYSTEM_PACKAGES", "1" },
    { "PIP_DISABLE_PIP_VERSION_CHECK", "1" },
    { "PIP_ROOT_USER_ACTION", "ignore" },
    /* With one id, a real chown fails with an error that fakeroot does not expect. */
    { "FAKEROOTDONTTRYCHOWN", "1" },
    /* uv's cache and the workspace are separate mounts, so a hard link would fail with a warning.
     */
    { "UV_LINK_MODE", "copy" },
};

static json_t *overrides;

static void write_shim(const char *name, const char *arguments)
{
    auto_free char *directory = xasprintf("%s/bin", guest.runtime);
    auto_fd int fd = guest_create_file(directory, name, 0755);
    if (fd >= 0)
        dprintf(fd, "#!/bin/sh\nexec python3 %s \"$@\"\n", arguments);
}

void environment_add_shims(void)
{
    write_shim("python", "");
    write_shim("pip", "-m pip");
}

static json_t *base_variables(void)
{
    json_t *variables = json_object();
    for (size_t i = 0; i < ARRAY_LEN(default_variables); i++)
        json_set_string(variables, default_variables[i][0], default_variables[i][1]);
    for (char **entry = environ; *entry; entry++) {
        auto_free char *name = xstrndup(*entry, strcspn(*entry, "="));
        json_set_string(variables, name, getenv(name) ?: "");
    }

    const char *home = json_get_string(variables, "HOME", "");
    auto_free char *prefix = xasprintf("%s/.local", home);
    auto_free char *path = xasprintf("%s/.venv/bin:%s/bin:%s", guest.workspace, prefix,
                                     json_get_string(variables, "PATH", ""));
    json_set_string(variables, "npm_config_prefix", prefix);
    json_set_string(variables, "PATH", path);
    return variables;
}

static char **to_environment(json_t *variables)
{
    char **environment = xzalloc((json_object_size(variables) + 1) * sizeof *environment);
    char **next = environment;
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value)
        *next++ = xasprintf("%s=%s", name, json_string_value(value) ?: "");
    return environment;
}

/* JAVA_TOOL_OPTIONS is the only variable that every JVM reads. Options from the image or the user
 * come after ours, so they win. */
static void add_java_truststore(json_t *variables)
{
    if (!guest.has_network || access(NET_CONFIG_JAVA_TRUSTSTORE, F_OK) < 0)
        return;
    const char *given = json_get_string(variables, "JAVA_TOOL_OPTIONS", "");
    auto_free char *options = xasprintf(
        "-Djavax.net.ssl.trustStore=" NET_CONFIG_JAVA_TRUSTSTORE "%s%s", *given ? " " : "", given);
    json_set_string(variables, "JAVA_TOOL_OPTIONS", options);
}

/* The wrappers of sudo and apt must hide the system's programs, whereas the shims only stand in for
 * missing ones. The user's own directories come before both. */
static char *extend_path(const char *path)
{
    auto_buffer struct buffer extended = { 0 };
    auto_free char *copy = xstrdup(path);
    bool has_wrappers = false;
    for (char *rest = copy, *directory; (directory = strsep(&rest, ":"));) {
        bool is_system = starts_with(directory, "/usr/") || streq(directory, "/bin") ||
                         streq(directory, "/sbin");
        if (is_system && !has_wrappers)
            buffer_printf(&extended, "%s/" SUDO_WRAPPERS ":", guest.runtime);
        has_wrappers |= is_system;
        buffer_printf(&extended, "%s:", directory);
    }
    return xasprintf("%s/usr/games:%s/bin", extended.data, guest.runtime);
}

void environment_set(json_t *new_overrides)
{
    json_t *copy = json_copy(new_overrides) ?: json_object();
    json_decref(overrides);
    overrides = copy;
    json_auto_t *variables = base_variables();
    json_object_update(variables, overrides);
    add_java_truststore(variables);
    auto_free char *path = extend_path(json_get_string(variables, "PATH", ""));
    json_set_string(variables, "PATH", path);
    for (char **entry = guest.environment; entry && *entry; entry++)
        free(*entry);
    free(guest.environment);
    guest.environment = to_environment(variables);
    for (char **entry = guest.environment; *entry; entry++)
        guest.home = starts_with(*entry, "HOME=") ? *entry + strlen("HOME=") : guest.home;
}

void environment_update(json_t *variables, struct buffer *entries)
{
    json_object_update(overrides, variables);
    environment_set(overrides);
    for (char **entry = guest.environment; *entry; entry++) {
        auto_free char *name = xstrndup(*entry, strcspn(*entry, "="));
        if (json_object_get(variables, name))
            buffer_append(entries, *entry, strlen(*entry) + 1);
    }
}
