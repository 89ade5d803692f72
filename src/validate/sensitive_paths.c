#include "validate/sensitive_paths.h"

#include <fnmatch.h>

#include "base/memory.h"
#include "base/text.h"
#include "net/hosts.h"

#define MAX_LENGTH 1024

/* fnmatch patterns, matched against the path with a slash prepended. `\*` matches a literal star,
 * as in a shell glob. */
static const char *const credential_paths[] = {
    "*/.ssh",
    "*/.ssh/\\*",
    "*/.ssh/id_*",
    "*/.ssh/*.pem",
    "/etc/ssh/ssh_host_*_key",
    "*/.aws",
    "*/.aws/\\*",
    "*/.aws/credentials",
    "*/.azure",
    "*/.azure/*",
    "*/.config/gcloud",
    "*/.config/gcloud/*",
    "*/.config/gh/hosts.yml",
    "*/.docker/config.json",
    "*/.kube/config",
    "*/.gnupg",
    "*/.gnupg/private-keys*",
    "*/.git-credentials",
    "*/.netrc",
    "*/.pgpass",
    "*/.pypirc",
    "/~/.npmrc",
    "/$HOME/.npmrc",
    "/root/.npmrc",
    "/home/*/.npmrc",
    "*/.cargo/credentials*",
    "/etc/shadow",
    "/etc/gshadow",
    "/proc/[0-9*]*/environ",
    "*/run/secrets/kubernetes.io/*",
};

static const char *const metadata_hosts[] = {
    "169.254.169.254", "169.254.170.2", "169.254.170.23",
    "100.100.100.200", "fd00:ec2::254", "metadata.google.internal",
};

static const char *const system_directories[] = { "",    "bin",   "boot", "etc", "home",
                                                  "lib", "lib64", "sbin", "usr", "var" };

static char *normalize(const char *path)
{
    auto_free char *rooted = xasprintf("/%s", path);
    return path_normalize(rooted);
}

bool is_credential_path(const char *path)
{
    if (strlen(path) > MAX_LENGTH || strpbrk(path, " \n") || strstr(path, "://") ||
        (!strstr(path, "/.") && *path != '.' && *path != '/') || fnmatch("*.pub", path, 0) == 0)
        return false;
    auto_free char *normalized = normalize(path);
    for (size_t i = 0; i < ARRAY_LEN(credential_paths); i++)
        if (fnmatch(credential_paths[i], normalized, 0) == 0)
            return true;
    return false;
}

bool is_metadata_address(const char *address)
{
    const char *start = strstr(address, "://") ? strstr(address, "://") + strlen("://") : address;
    auto_free char *authority = xstrndup(start, MIN(strcspn(start, "/?#"), MAX_LENGTH));
    struct endpoint endpoint;
    if (!endpoint_parse(strrchr(authority, '@') ? strrchr(authority, '@') + 1 : authority,
                        &endpoint))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(metadata_hosts); i++)
        if (hosts_are_same(endpoint.host, metadata_hosts[i]))
            return true;
    return false;
}

bool is_system_directory(const char *path)
{
    if (*path != '/' || strlen(path) > MAX_LENGTH)
        return false;
    auto_free char *normalized = path_normalize(path);
    char *last = strrchr(normalized, '/');
    if (streq(last, "/*"))
        last[last == normalized ? 1 : 0] = '\0'; /* keep the slash of the root */
    for (size_t i = 0; i < ARRAY_LEN(system_directories); i++)
        if (streq(normalized + 1, system_directories[i]))
            return true;
    return false;
}
