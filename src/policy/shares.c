#include "policy/shares.h"

#include "base/memory.h"
#include "base/text.h"

json_t *shares_describe(const struct policy *policy)
{
    json_t *shares = json_array();
    for (size_t i = 0; i < policy->share_count; i++)
        json_array_append_new(shares, json_pack("{s:o, s:b}", "path",
                                                json_from_text(policy->shares[i].path), "writable",
                                                policy->shares[i].writable));
    return shares;
}

void shares_list(const struct policy *policy, struct buffer *into)
{
    for (size_t i = 0; i < policy->share_count; i++) {
        append_to_list(into, policy->shares[i].path);
        buffer_puts(into, policy->shares[i].writable ? " (writable)" : " (read-only)");
    }
}

char *shares_make_absolute(const struct policy *policy, const char *given)
{
    const char *home = getenv("HOME");
    if (home && (streq(given, "~") || starts_with(given, "~/")))
        return xasprintf("%s%s", home, given + 1);
    if (given[0] == '/')
        return xstrdup(given);
    return policy->share_count == 1 ? xasprintf("%s/%s", policy->shares[0].path, given) : NULL;
}

const struct share *shares_find(const struct policy *policy, const char *path)
{
    const struct share *found = NULL;
    for (size_t i = 0; i < policy->share_count; i++)
        if (path_is_within(path, policy->shares[i].path) && (!found || policy->shares[i].writable))
            found = &policy->shares[i];
    return found;
}

static int fail_as_unshared(const struct policy *policy, const char *given, struct error *err)
{
    auto_buffer struct buffer list = { 0 };
    shares_list(policy, &list);
    if (policy->share_count == 0)
        return fail(err, ERR_DENIED,
                    "No host folder is shared. The operator can share one by starting the server "
                    "with --share DIR, or --share DIR:rw to allow writing.");
    return fail(err, ERR_DENIED,
                "%.300s is not in a shared folder, or is a link that leads out of one. Give an "
                "absolute path in %.500s, or ask the operator for --share.",
                given, list.data);
}

int shares_resolve(const struct policy *policy, const char *state_dir, const char *given,
                   bool for_writing, struct host_path *out, struct error *err)
{
    auto_free char *absolute = shares_make_absolute(policy, given);
    auto_free char *path = absolute ? path_resolve(absolute) : NULL;
    const struct share *share = path ? shares_find(policy, path) : NULL;
    if (!share)
        return fail_as_unshared(policy, given, err);
    if (path_is_within(path, state_dir))
        return fail(err, ERR_DENIED, "%.300s is in sandpit's state folder, which is never shared.",
                    given);
    if (for_writing && !share->writable)
        return fail(
            err, ERR_DENIED,
            "%.300s is shared read-only. The operator can allow writing with --share %.300s:rw.",
            given, share->path);

    auto_free char *terminated = xasprintf("%s/", path);
    if (for_writing && strcasestr(terminated, "/.git/"))
        return fail(err, ERR_DENIED,
                    "%.300s is in a .git folder, where a file could run code on the host. Choose "
                    "another place.",
                    given);
    *out = (struct host_path){ xstrdup(path), share };
    return 0;
}
