#include "api/clone.h"

#include <ctype.h>
#include <unistd.h>

#include "net/git_url.h"
#include "policy/shares.h"
#include "sandbox/manager.h"

static int check_ref(const char *ref, struct error *err)
{
    bool valid = ref[0] != '-' && ref[0] != '/' && !strstr(ref, "..") && !strstr(ref, "@{") &&
                 !strpbrk(ref, " ~^:?*[\\");
    for (const char *each = ref; *each; each++)
        valid &= !iscntrl((unsigned char)*each);
    return valid ? 0
                 : fail(err, ERR_INVALID_ARGUMENT,
                        "'%.100s' cannot be a ref. Give a branch, a tag or a commit's id.", ref);
}

/* Returns what to clone. "owner/name" is a shared directory, if one has that name. */
static char *check_source(const struct manager *manager, const char *given, struct error *err)
{
    const struct policy *policy = manager->options.policy;
    auto_source struct git_source source = { 0 };
    if (git_source_parse(given, &source, err) < 0)
        return NULL;

    struct host_path resolved = { 0 };
    if (source.local || !strchr(given, ':'))
        shares_resolve(policy, manager->store.path, source.local ? source.url : given, false,
                       &resolved, err);
    if (source.local || (resolved.path && access(resolved.path, F_OK) == 0))
        return resolved.path;
    free(resolved.path);

    struct permit permit;
    return policy_check_git_host(policy, &source.endpoint, &permit, err) < 0 ? NULL
                                                                             : xstrdup(given);
}

json_t *clone_prepare(const struct manager *manager, const char *repo, const char *ref,
                      struct error *err)
{
    if (ref && check_ref(ref, err) < 0)
        return NULL;
    auto_free char *source = check_source(manager, repo, err);
    if (!source)
        return NULL;
    return json_pack("{s:s, s:o, s:s*}", "kind", "clone", "repo", json_from_text(source), "ref",
                     ref);
}
