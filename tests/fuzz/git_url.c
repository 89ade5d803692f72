/* Input: a line with a repository, and a line with its submodule. Checks that the URL names the
 * host that was checked, and that credentials go to no other. Nothing is resolved or dialled. */
#include "net/git_url.h"
#include "tests/fuzz/fuzz.h"

static bool same_server(const struct git_source *a, const struct git_source *b)
{
    return streq(a->endpoint.host, b->endpoint.host) && a->endpoint.port == b->endpoint.port &&
           a->plain == b->plain;
}

static void check_url(const struct git_source *source)
{
    auto_source struct git_source again = { 0 };
    struct error err;
    if (source->local)
        return;
    check(starts_with(source->url, source->plain ? "http://" : "https://"));
    check(!strpbrk(source->url, "@?#\\ \t\r\n") && source->endpoint.port);
    check(git_source_parse(source->url, &again, &err) == 0);
    check(streq(again.url, source->url) && same_server(&again, source) && !again.user);
}

void fuzz(struct buffer input)
{
    auto_free char *first = take_line(&input), *second = take_line(&input);
    auto_source struct git_source parent = { 0 }, child = { 0 };
    struct error err;
    if (git_source_parse(first, &parent, &err) < 0)
        return;
    check_url(&parent);
    if (parent.local && parent.url[0] != '/') /* real callers resolve the path first */
        return;
    if (git_source_parse_within(&parent, second, &child, &err) < 0)
        return;
    check_url(&child);
    check(parent.local || !child.local);
    check(!child.user || strchr(second, '@') || same_server(&child, &parent));
    if (!parent.local && (starts_with(second, "./") || starts_with(second, "../")))
        check(same_server(&child, &parent));
}
