#include "net/parent_proxy.h"

#include <strings.h>

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"

/* Returns the name of the first environment variable that is not empty, or NULL. */
static const char *first_set(const char *const *names)
{
    while (*names && !*(getenv(*names) ?: ""))
        names++;
    return *names;
}

static bool is_exempted_by(const char *entry, const struct endpoint *endpoint)
{
    struct host_rule rule;
    struct error err;
    if (host_rule_parse(entry + (streq(entry, "*") ? 0 : strspn(entry, "*.")), &rule, &err) < 0)
        return false;
    rule.endpoint.port = rule.endpoint.port ?: endpoint->port;
    rule.public_only = false;
    if (host_rule_match(&rule, endpoint) != REACH_NONE)
        return true;
    rule.kind = rule.kind == RULE_NAME ? RULE_SUFFIX : rule.kind;
    return host_rule_match(&rule, endpoint) != REACH_NONE;
}

static bool is_exempt(const struct endpoint *endpoint)
{
    const char *name = first_set((const char *[]){ "no_proxy", "NO_PROXY", NULL });
    auto_free char *list = xstrdup(name ? getenv(name) ?: "" : "");
    for (char *rest = list, *entry; (entry = strsep(&rest, ", ;\t\r\n"));)
        if (is_exempted_by(entry, endpoint))
            return true;
    return false;
}

static bool read_url(const char *url, struct route *route, struct endpoint *proxy)
{
    url += strspn(url, " ");
    url += strncasecmp(url, "http://", strlen("http://")) == 0 ? strlen("http://") : 0;
    const char *at = strrchr(url, '@'), *host = at ? at + 1 : url;
    auto_free char *authority = xstrndup(host, strcspn(host, "/ \r\n"));
    if (strstr(url, "://") || !endpoint_parse(authority, proxy))
        return false;
    proxy->port = proxy->port ?: 80;
    if (!at)
        return true;

    auto_free char *credentials = percent_decode(url, (size_t)(at - url));
    auto_free char *user_password =
        xasprintf("%s%s", credentials, strchr(credentials, ':') ? "" : ":");
    auto_buffer struct buffer header = { 0 };
    buffer_puts(&header, "Basic ");
    base64_encode(&header, user_password, strlen(user_password));
    return header.length < sizeof route->proxy_credentials &&
           stpcpy(route->proxy_credentials, header.data);
}

int parent_proxy_choose(struct route *route, bool is_plain, struct endpoint *proxy,
                        struct error *err)
{
    const char *name = first_set((const char *[]){ is_plain ? "http_proxy" : "https_proxy",
                                                   is_plain ? "HTTP_PROXY" : "HTTPS_PROXY",
                                                   "all_proxy", "ALL_PROXY", NULL });
    if (!name || is_exempt(&route->endpoint))
        return 0;
    if (!read_url(getenv(name) ?: "", route, proxy))
        return fail(err, ERR_UNAVAILABLE,
                    "The server's %s is not of the form http://[USER:PASSWORD@]HOST:PORT, which is "
                    "the only kind of proxy that it can use. The operator can correct or unset it.",
                    name);
    route->is_proxied = true;
    route->is_forwarded = is_plain;
    return 1;
}
