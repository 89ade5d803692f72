#include "helper/git/host_repo.h"

#include <limits.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

static git_config *user_config;
static bool has_forgotten_paths;

/* libgit2 does not read this variable itself. */
static int snapshot_config(git_config *config, const git_repository *repository, git_config **out)
{
    const char *global = getenv("GIT_CONFIG_GLOBAL");
    if (global && *global && !has_forgotten_paths &&
        git_config_add_file_ondisk(config, global, GIT_CONFIG_LEVEL_GLOBAL, repository, true) < 0)
        return -1;
    return git_config_snapshot(out, config);
}

int host_git_init(struct error *err)
{
    /* These leave the format of objects and refs as it is. */
    static const char *harmless[] = { "worktreeconfig", "partialclone", "preciousobjects",
                                      "relativeworktrees" };
    auto_git(config) *config = NULL;
    if (git_libgit2_init() < 0 || git_config_open_default(&config) < 0 ||
        snapshot_config(config, NULL, &user_config) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "Cannot read git's configuration on the host, which says what to ignore: "
                    "%.400s. Correct it first.",
                    git_last_message());
    git_libgit2_opts(GIT_OPT_SET_EXTENSIONS, harmless, ARRAY_LEN(harmless));
    git_libgit2_opts(GIT_OPT_SET_OWNER_VALIDATION, 0);
    git_libgit2_opts(GIT_OPT_ENABLE_STRICT_HASH_VERIFICATION, 0);
    git_libgit2_opts(GIT_OPT_ENABLE_CACHING, 0);
    return 0;
}

void host_git_forget_paths(void)
{
    for (int level = GIT_CONFIG_LEVEL_PROGRAMDATA; level <= GIT_CONFIG_LEVEL_GLOBAL; level++)
        git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, level, "");
    has_forgotten_paths = true;
}

/* Reads a file that holds `prefix` and then a path. Returns the path, or NULL. */
static char *read_pointer(const char *directory, const char *name, const char *prefix)
{
    auto_free char *path = path_join(directory, name);
    auto_buffer struct buffer text = { 0 };
    if (read_file_at(AT_FDCWD, path, PATH_MAX, &text) < 0 || !text.length ||
        !starts_with(text.data, prefix))
        return NULL;
    text.data[strcspn(text.data, "\r\n")] = '\0';
    return path_join(directory, text.data + strlen(prefix));
}

char *host_git_dir(const char *top)
{
    return read_pointer(top, ".git", "gitdir: ") ?: path_join(top, ".git");
}

char *host_common_dir(const char *git_dir)
{
    return read_pointer(git_dir, "commondir", "") ?: xstrdup(git_dir);
}

bool host_repo_links_back(const struct host_repo *repo)
{
    const char *worktree = host_setting(repo, "core.worktree");
    auto_free char *dot_git = read_pointer(repo->git_dir, "gitdir", "");
    auto_free char *named =
        dot_git ? path_parent(dot_git) : path_join(repo->git_dir, worktree ?: "");
    auto_free char *real = path_resolve(named);
    return streq(real, repo->top);
}

void host_repo_give_up(struct host_repo *repo, const char *problem)
{
    repo->problem = xstrdup(problem);
    repo->repository = NULL;
    repo->config = NULL;
}

struct host_repo *host_repo_open(const char *top)
{
    struct host_repo *repo = xzalloc(sizeof *repo);
    auto_free char *git_dir = host_git_dir(top), *common_dir = host_common_dir(git_dir);
    repo->top = xstrdup(top);
    repo->git_dir = path_resolve(git_dir);
    repo->common_dir = path_resolve(common_dir);

    auto_git(config) *config = NULL;
    if (git_repository_open_ext(&repo->repository, top, GIT_REPOSITORY_OPEN_NO_SEARCH, NULL) == 0 &&
        git_repository_config(&config, repo->repository) == 0 &&
        snapshot_config(config, repo->repository, &repo->config) == 0)
        return repo;

    host_repo_give_up(repo, git_last_message());
    auto_git(config) *own = NULL; /* it may still say what to ignore */
    auto_free char *path = path_join(repo->common_dir, "config");
    if (git_config_open_ondisk(&own, path) == 0)
        git_config_snapshot(&repo->config, own);
    return repo;
}

const char *host_setting(const struct host_repo *repo, const char *name)
{
    const char *value;
    if (repo && repo->config && git_config_get_string(&value, repo->config, name) == 0)
        return value;
    return git_config_get_string(&value, user_config, name) == 0 ? value : NULL;
}

bool host_flag(const struct host_repo *repo, const char *name, bool fallback)
{
    int value;
    if (repo && repo->config && git_config_get_bool(&value, repo->config, name) == 0)
        return value;
    return git_config_get_bool(&value, user_config, name) == 0 ? value : fallback;
}

git_commit *host_repo_head(const struct host_repo *repo)
{
    git_oid id;
    git_commit *commit = NULL;
    if (repo->repository && git_reference_name_to_id(&id, repo->repository, "HEAD") == 0)
        git_commit_lookup(&commit, repo->repository, &id);
    return commit;
}

git_index *host_repo_index(struct host_repo *repo)
{
    if (repo->index)
        return repo->index;
    auto_free char *path = path_join(repo->git_dir, "index");
    if (repo->repository && git_index_open(&repo->index, path) == 0)
        return repo->index;

    auto_git(commit) *head = host_repo_head(repo);
    auto_git(tree) *tree = NULL;
    if (git_index_new(&repo->index) < 0)
        abort(); /* out of memory */
    if (head && git_commit_tree(&tree, head) == 0)
        git_index_read_tree(repo->index, tree);
    repo->index_is_from_head = true;
    return repo->index;
}

bool host_repo_tracks(struct host_repo *repo, const char *path, bool is_directory)
{
    git_index *index = host_repo_index(repo);
    if (git_index_get_bypath(index, path, 0) || git_index_find(NULL, index, path) == 0)
        return true;
    auto_free char *prefix = is_directory ? xasprintf("%s/", path) : NULL;
    return prefix && git_index_find_prefix(NULL, index, prefix) == 0;
}
