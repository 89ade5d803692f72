#include "policy/projects.h"

#include <pwd.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "policy/shares.h"

void project_grant_clear(struct project_grant *grant)
{
    free(grant->path);
    free(grant->top);
}

static char *resolve_home(const char *path)
{
    return path && path[0] == '/' ? path_resolve(path) : xstrdup("/");
}

/* A client may have changed HOME, so the account's own home counts too. */
bool projects_is_too_wide(const char *path)
{
    static char *homes[2];
    if (!homes[0]) {
        const struct passwd *account = getpwuid(geteuid());
        homes[0] = resolve_home(getenv("HOME"));
        homes[1] = resolve_home(account ? account->pw_dir : NULL);
    }
    return path_is_within(homes[0], path) || path_is_within(homes[1], path);
}

/* Returns NULL if the directory is in no working tree. */
static char *find_top(const char *directory)
{
    if (projects_is_too_wide(directory) || streq(basename(directory), ".git"))
        return NULL;
    auto_free char *dot_git = path_join(directory, ".git"), *above = path_parent(directory);
    return lstat(dot_git, &(struct stat){ 0 }) == 0 ? xstrdup(directory) : find_top(above);
}

static void list_projects(const struct policy *policy, struct buffer *into)
{
    for (size_t i = 0; i < policy->project_count; i++)
        append_to_list(into, policy->projects[i].path);
}

const char *projects_default(const struct policy *policy, struct error *why)
{
    const char *found = NULL;
    size_t count = 0;
    for (size_t i = 0; i < policy->project_count; i++) {
        auto_free char *top = find_top(policy->projects[i].path);
        if (top && count++ == 0)
            found = policy->projects[i].path;
    }
    if (count == 1 || policy->project_count == 0)
        return found;

    auto_buffer struct buffer list = { 0 };
    list_projects(policy, &list);
    if (policy->project_count > 1)
        error_set(why, ERR_NOT_FOUND,
                  "The server has several projects. Pass one as create_sandbox's project: %.800s.",
                  list.data);
    else if (projects_is_too_wide(list.data))
        error_set(why, ERR_DENIED,
                  "The server's --project is %.300s, and the home directory or one above it is "
                  "never a project. The user can start the client in the project's own directory.",
                  list.data);
    else
        error_set(why, ERR_NOT_FOUND,
                  "%.300s is not a git working tree. If the user wants it copied in, pass it as "
                  "create_sandbox's project.",
                  list.data);
    return NULL;
}

static char *make_absolute(const struct policy *policy, const char *given)
{
    if (policy->project_count == 1 && given[0] != '~')
        return path_join(policy->projects[0].path, given);
    return shares_make_absolute(policy, given);
}

static int fail_as_not_granted(const struct policy *policy, const char *given, struct error *err)
{
    auto_buffer struct buffer list = { 0 };
    list_projects(policy, &list);
    shares_list(policy, &list);
    return fail(err, ERR_DENIED,
                "%.300s is not a project of this server%s%.500s. The operator can allow it with "
                "--project DIR.",
                given, list.length > 0 ? ". Give an absolute path in " : "", buffer_text(&list));
}

static int check_directory(const char *path, const char *state_dir, struct error *err)
{
    struct stat status;
    auto_free char *terminated = xasprintf("%s/", path);
    if (path_is_within(path, state_dir) || strcasestr(terminated, "/.git/"))
        return fail(err, ERR_DENIED,
                    "%.300s is in a .git directory or in sandpit's state directory. Name the "
                    "working tree.",
                    path);
    if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return fail(err, ERR_NOT_FOUND, "There is no directory %.300s on the host. Check the path.",
                    path);
    return 0;
}

int projects_resolve(const struct policy *policy, const char *state_dir, const char *given,
                     struct project_grant *out, struct error *err)
{
    auto_free char *absolute = make_absolute(policy, given);
    auto_free char *path = absolute ? path_resolve(absolute) : NULL;
    if (path && projects_is_too_wide(path))
        return fail(err, ERR_DENIED,
                    "%.300s is the home directory or above it, which is never a project. Name the "
                    "project's own directory.",
                    path);
    const struct share *share = path ? shares_find(policy, path) : NULL;
    const char *granted = share ? path : NULL;
    bool writable = share && share->writable;
    for (size_t i = 0; path && i < policy->project_count; i++) {
        const struct share *project = &policy->projects[i];
        if (!path_is_within(path, project->path) || projects_is_too_wide(project->path))
            continue;
        writable |= project->writable;
        if (!granted || strlen(project->path) > strlen(granted))
            granted = project->path;
    }
    if (!granted)
        return fail_as_not_granted(policy, given, err);
    if (check_directory(path, state_dir, err) < 0)
        return -1;
    *out = (struct project_grant){ xstrdup(path), find_top(granted) ?: xstrdup(granted), writable,
                                   !streq(granted, path) };
    return 0;
}
