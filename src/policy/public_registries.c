#include "policy/public_registries.h"

#include "base/memory.h"
#include "base/text.h"
#include "policy/registry_url.h"

#define GO_PROXY "proxy.golang.org"

/* List only hosts that serve nothing but packages. On shared storage or a forge, anyone can read
 * the logs of their own files, which would let code send them data in a URL. The proxy follows a
 * Go proxy's redirects to such hosts instead (egress/proxy/redirect.h). */
static const struct public_registry {
    const char *host;
    bool is_npm;
} registries[] = {
    /* Python */
    { "pypi.org", false },
    { "files.pythonhosted.org", false },
    { "conda.anaconda.org", false },
    { "repo.anaconda.com", false },
    /* JavaScript */
    { "registry.npmjs.org", true },
    { "registry.yarnpkg.com", true },
    { "repo.yarnpkg.com", false },
    { "jsr.io", false },
    { "npm.jsr.io", false },
    /* Rust */
    { "index.crates.io", false },
    { "static.crates.io", false },
    { "static.rust-lang.org", false },
    /* Go */
    { GO_PROXY, false },
    { "sum.golang.org", false },
    /* Java */
    { "repo.maven.apache.org", false },
    { "repo1.maven.org", false },
    { "plugins.gradle.org", false },
    { "services.gradle.org", false },
    /* Ruby, R and .NET */
    { "rubygems.org", false },
    { "index.rubygems.org", false },
    { "cloud.r-project.org", false },
    { "cran.r-project.org", false },
    { "api.nuget.org", false },
    /* Debian, Ubuntu and Alpine */
    { "deb.debian.org", false },
    { "security.debian.org", false },
    { "archive.ubuntu.com", false },
    { "security.ubuntu.com", false },
    { "ports.ubuntu.com", false },
    { "dl-cdn.alpinelinux.org", false },
};

void public_registries_allow(struct policy *policy)
{
    for (size_t i = 0; i < ARRAY_LEN(registries); i++) {
        size_t added = policy->registry_paths.count;
        registry_host_allow(policy, registries[i].host, registries[i].is_npm);
        if (streq(registries[i].host, GO_PROXY))
            registry_paths_mark_go(&policy->registry_paths, added);
    }
}

bool public_registries_have(const struct endpoint *endpoint)
{
    for (size_t i = 0; i < ARRAY_LEN(registries); i++)
        if (streq(endpoint->host, registries[i].host))
            return endpoint->port == 0 || port_matches(0, endpoint->port);
    return false;
}
