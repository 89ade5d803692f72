#include "net/git_url.h"

#include <ctype.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

void git_source_clear(struct git_source *source)
{
    free(source->url);
    free(source->user);
    free(source->password);
    *source = (struct git_source){ 0 };
}

char *git_credentials(const char *host, const char *user, const char *secret)
{
    const char *usual = streq(host, "bitbucket.org") ? "x-token-auth" : "x-access-token";
    return strchr(secret, ':') ? xstrdup(secret) : xasprintf("%s:%s", user ?: usual, secret);
}

static int fail_as_invalid(struct error *err)
{
    return fail(
        err, ERR_INVALID_ARGUMENT,
        "repo is not a repository's address. Send https://HOST/OWNER/NAME, with no query or "
        "spaces, or the absolute path of a repository in a shared folder.");
}

/* `rest` is [USER[:PASSWORD]@]HOST[:PORT]/PATH. The user and port of an ssh URL do not apply to
 * https, and are dropped. */
static int parse_remote(const char *rest, bool plain, bool from_ssh, struct git_source *out,
                        struct error *err)
{
    const char *path = strchrnul(rest, '/'), *at = memrchr(rest, '@', (size_t)(path - rest));
    const char *host = at ? at + 1 : rest;
    auto_free char *authority = xstrndup(host, (size_t)(path - host));
    for (const char *each = path; *each; each++)
        if (!isgraph((unsigned char)*each) || strchr("?#@\\", *each))
            return fail_as_invalid(err);
    if (!endpoint_parse(authority, &out->endpoint))
        return fail_as_invalid(err);

    if (from_ssh)
        out->endpoint.port = 0;
    auto_free char *canonical_host = endpoint_format(&out->endpoint);
    out->url = xasprintf("%s://%s%s", plain ? "http" : "https", canonical_host, path);
    out->plain = plain;
    out->endpoint.port = out->endpoint.port ?: plain ? 80 : 443;
    if (at && !from_ssh) {
        const char *colon = memchr(rest, ':', (size_t)(at - rest));
        out->user = percent_decode(rest, (size_t)((colon ?: at) - rest));
        out->password = colon ? percent_decode(colon + 1, (size_t)(at - colon - 1)) : NULL;
    }
    return 0;
}

static int parse_local(const char *path, struct git_source *out)
{
    *out = (struct git_source){ .url = xstrdup(path), .local = true };
    return 0;
}

static int parse_url(const char *text, const char *rest, struct git_source *out, struct error *err)
{
    auto_free char *scheme = xstrndup(text, strcspn(text, ":"));
    bool plain = strcasecmp(scheme, "http") == 0, from_ssh = strcasecmp(scheme, "ssh") == 0;
    if (plain || from_ssh || strcasecmp(scheme, "https") == 0)
        return parse_remote(rest, plain, from_ssh, out, err);
    if (strcasecmp(scheme, "file") == 0 && rest[0] == '/') {
        auto_free char *path = percent_decode(rest, strlen(rest));
        return parse_local(path, out);
    }
    return fail(
        err, ERR_DENIED,
        "Repositories are cloned over https, or from a shared folder. Send its https:// URL.");
}

int git_source_parse(const char *given, struct git_source *out, struct error *err)
{
    auto_free char *text = trim_whitespace(given);
    *out = (struct git_source){ 0 };

    char *first = text + strcspn(text, ":/");
    if (starts_with(first, "://"))
        return parse_url(text, first + 3, out, err);
    if (starts_with(first, "::")) /* git's syntax for running a remote helper */
        return parse_url("", "", out, err);
    if (text[0] == '-' || !text[0])
        return fail_as_invalid(err);
    if (strchr("/.~", text[0]) || !*first)
        return parse_local(text, out);
    if (*first == ':' && memchr(text, '@', (size_t)(first - text))) {
        *first = '/';
        return parse_remote(text, false, true, out, err);
    }
    if (*first == ':' || memchr(text, '.', (size_t)(first - text)))
        return parse_remote(text, false, false, out, err);
    if (strchr(first + 1, '/'))
        return parse_local(text, out);
    auto_free char *on_github = xasprintf("github.com/%s", text);
    return parse_remote(on_github, false, false, out, err);
}

static char *join_relative(const char *base, const char *relative)
{
    auto_free char *joined = xstrdup(base);
    for (size_t length = strlen(joined); length > 0 && joined[length - 1] == '/';)
        joined[--length] = '\0';
    for (; starts_with(relative, "./") || starts_with(relative, "../");
         relative = strchr(relative, '/') + 1) {
        char *slash = strrchr(joined, '/');
        if (relative[1] == '.' && slash &&
            (slash == joined || slash[-1] != '/')) /* never strip the host */
            *slash = '\0';
    }
    return xasprintf("%s/%s", joined, relative);
}

int git_source_parse_within(const struct git_source *parent, const char *text,
                            struct git_source *out, struct error *err)
{
    bool relative = starts_with(text, "./") || starts_with(text, "../");
    auto_free char *whole = relative ? join_relative(parent->url, text) : xstrdup(text);
    if (git_source_parse(whole, out, err) < 0)
        return -1;
    if (out->local && !parent->local)
        return fail(err, ERR_DENIED, "A repository from the network may not name one on the host.");

    bool same_server = streq(out->endpoint.host, parent->endpoint.host) &&
                       out->endpoint.port == parent->endpoint.port && out->plain == parent->plain;
    if (same_server && !out->user && parent->user) {
        out->user = xstrdup(parent->user);
        out->password = parent->password ? xstrdup(parent->password) : NULL;
    }
    return 0;
}
