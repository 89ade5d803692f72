#include "egress/proxy/redirect.h"

#include <strings.h>

#include "base/text.h"
#include "policy/local_destinations.h"

#define MAX_HOPS 5

/* Servers build redirects from headers such as Referer and X-Forwarded-Host. These are the ones
 * that package managers send with a download. A name that ends in a hyphen is a prefix. */
static bool is_ordinary_header(const struct http_field *field)
{
    static const char *const names[] = {
        "Accept",         "Accept-",    "Authorization", "Cache-",         "Connection",
        "Content-Length", "Expires",    "Host",          "HTTP2-Settings", "If-",
        "Keep-Alive",     "npm-",       "pacote-",       "Pragma",         "Proxy-Connection",
        "Range",          "Sec-Fetch-", "Upgrade",       "User-Agent",     "Content-Type",
    };
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        size_t length = strlen(names[i]);
        if (strncasecmp(field->name, names[i], length + (names[i][length - 1] != '-')) == 0)
            return true;
    }
    return false;
}

/* Only Go's module protocol needs redirects, and its files are all under /@v/. An open redirect
 * usually takes its destination from the query. */
bool redirect_suits_request(const struct http_head *request, const char *path)
{
    for (size_t i = 0; i < request->count; i++)
        if (!is_ordinary_header(&request->fields[i]))
            return false;
    auto_free char *decoded = percent_decode(path, strlen(path));
    return (streq(request->method, "GET") || streq(request->method, "HEAD")) &&
           !request->is_http10 && !strpbrk(decoded, "?;\\%") && !strstr(decoded, "//") &&
           !strstr(path, "%00") && strstr(path, "/@v/") && !strstr(decoded, "/..");
}

static bool is_visible_ascii(const char *text)
{
    for (; *text; text++)
        if (*text <= ' ' || *text > '~')
            return false;
    return true;
}

bool redirect_advance(struct redirect *redirect, const char *location, const char *path,
                      bool was_secure)
{
    struct http_url url = { redirect->endpoint, redirect->is_secure, location };
    bool is_same_host = redirect->hops > 0 && location[0] == '/' && location[1] != '/';
    if (redirect->hops == MAX_HOPS || !is_visible_ascii(location) ||
        (!is_same_host && !http_parse_url(location, &url)) || (was_secure && !url.is_secure))
        return false;

    /* If the request names the host, code may have chosen it. An address has too many spellings to
     * search for. */
    const char *host = url.endpoint.host;
    auto_free char *decoded = percent_decode(path, strlen(path));
    if (strcasestr(decoded, host) || host_is_address(host) || inside_has_name(host) ||
        streq(host, HOST_ALIAS))
        return false;

    free(redirect->path);
    *redirect = (struct redirect){ url.endpoint, url.is_secure,
                                   xstrndup(url.path, strcspn(url.path, "#")), redirect->hops + 1 };
    return true;
}

void redirect_write_request(const struct redirect *redirect, const char *method,
                            const struct route *route, struct buffer *into)
{
    struct endpoint named = redirect->endpoint;
    if (named.port == (redirect->is_secure ? 443 : 80))
        named.port = 0;
    auto_free char *host = endpoint_format(&named);
    buffer_printf(into,
                  "%s %s%s%s%s HTTP/1.1\r\nHost: %s\r\nUser-Agent: sandpit\r\nAccept: */*\r\n"
                  "Accept-Encoding: identity\r\nConnection: close\r\n",
                  method, route->is_forwarded ? "http://" : "", route->is_forwarded ? host : "",
                  *redirect->path == '/' ? "" : "/", redirect->path, host);
    if (route->is_forwarded && *route->proxy_credentials)
        buffer_printf(into, "Proxy-Authorization: %s\r\n", route->proxy_credentials);
    buffer_puts(into, "\r\n");
}

void redirect_clear(struct redirect *redirect)
{
    free(redirect->path);
    *redirect = (struct redirect){ 0 };
}
