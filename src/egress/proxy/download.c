/* A download is a GET or HEAD with no body, or one of two POSTs that only read: npm's audit and
 * git's fetch. The check looks at the headers alone, before any byte of the request is sent on.
 *
 * The registry may read a request more loosely than we do. So whatever could make it see another
 * method or path is refused too: override headers, a _method parameter, and a POST whose path needs
 * decoding. */
#include "egress/proxy/download.h"

#include <strings.h>

#include "base/text.h"

#define UNRESERVED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"
#define NPM_SECURITY "/-/npm/v1/security/"

static bool is_npm_audit(const char *path, const struct endpoint *endpoint,
                         const struct policy *policy)
{
    const char *tail = strstr(path, NPM_SECURITY);
    if (!tail)
        return false;
    const char *action = tail + strlen(NPM_SECURITY);
    return (streq(action, "advisories/bulk") || streq(action, "audits/quick") ||
            streq(action, "audits")) &&
           registry_paths_have_npm(&policy->registry_paths, endpoint, path, (size_t)(tail - path));
}

/* Any repository on the host will do: pip, npm and cargo all take dependencies from git. */
static bool is_git_fetch(const struct http_head *request, const char *path)
{
    const char *type = http_field(request, "Content-Type");
    return streq(strrchr(path, '/') ?: "", "/git-upload-pack") &&
           !path[strspn(path, UNRESERVED "/*@+")] && !strstr(path, "/..") &&
           http_field_count(request, "Content-Type") == 1 &&
           streq(type, "application/x-git-upload-pack-request");
}

static bool has_body(const struct http_head *request)
{
    const char *length = http_field(request, "Content-Length") ?: "";
    return length[strspn(length, "0")] || http_field(request, "Transfer-Encoding");
}

/* Matches X-HTTP-Method-Override, X-Original-URL and similar headers, spelled with - or _. */
static bool is_override(const char *name)
{
    return strcasestr(name, "method") || strcasestr(name, "rewrite") ||
           (strcasestr(name, "original") && strcasestr(name, "ur"));
}

static bool has_method_parameter(const char *path)
{
    for (const char *at = strchr(path, '?'); at; at = strpbrk(at + 1, "&;")) {
        auto_free char *name = percent_decode(at + 1, strcspn(at + 1, "=&;"));
        /* PHP turns other punctuation in a parameter's name into an underscore. */
        if (strcasecmp(name + strspn(name, "_. +["), "method") == 0 || strcasestr(name, "override"))
            return true;
    }
    return false;
}

const char *download_check(const struct http_head *request, const char *path,
                           const struct endpoint *endpoint, const struct policy *policy)
{
    if (streq(request->method, "GET") || streq(request->method, "HEAD")) {
        if (has_body(request))
            return " with a body";
    } else if (!streq(request->method, "POST") ||
               !(is_npm_audit(path, endpoint, policy) || is_git_fetch(request, path))) {
        return "";
    }
    for (size_t i = 0; i < request->count; i++) {
        const struct http_field *field = &request->fields[i];
        /* Java offers h2c with every plain request. Allow that, since request.c drops the
         * header. */
        if (http_field_is(field, "Upgrade") && strcasecmp(field->value, "h2c") != 0)
            return " with an Upgrade header";
        if (is_override(field->name))
            return " with a header that overrides its method or URL";
    }
    return has_method_parameter(path) ? " with a parameter that overrides its method" : NULL;
}
