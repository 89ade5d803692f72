#include "helper/git/host_repo.h"

#include <fnmatch.h>
#include <git2/sys/repository.h>
#include <limits.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "base/text.h"
#include "helper/git/sha.h"
#include "os/fd.h"

#define HEADS "refs/heads/"
#define MAX_INDEX (1024 * MIB)
#define HAS_REMOTE "includeif.hasconfig:remote.*.url:"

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
    repo->config = repo->included = repo->own = NULL;
}

static git_config *open_config(const char *directory, const char *name)
{
    auto_free char *path = starts_with(name, "~/")
                               ? xasprintf("%s%s", getenv("HOME") ?: "", name + 1)
                               : path_join(directory, name);
    auto_git(config) *config = NULL;
    git_config *snapshot = NULL;
    if (git_config_open_ondisk(&config, path) == 0)
        git_config_snapshot(&snapshot, config);
    return snapshot;
}

static int match_url(const git_config_entry *entry, void *glob)
{
    return entry->value && fnmatch(glob, entry->value, 0) == 0;
}

static int include_if_remote_matches(const git_config_entry *entry, void *payload)
{
    struct host_repo *repo = payload;
    const char *start = entry->name + strlen(HAS_REMOTE), *base = getenv("XDG_CONFIG_HOME");
    auto_free char *glob = xstrndup(start, strlen(start) - strlen(".path"));
    auto_free char *xdg = base && *base ? xasprintf("%s/git", base)
                                        : xasprintf("%s/.config/git", getenv("HOME") ?: "");
    const char *directory = entry->level == GIT_CONFIG_LEVEL_XDG ? xdg : getenv("HOME") ?: "/";
    if (entry->value &&
        git_config_foreach_match(repo->config, "^remote\\..+\\.url$", match_url, glob) == 1)
        repo->included =
            open_config(entry->level == GIT_CONFIG_LEVEL_LOCAL ? repo->common_dir : directory,
                        entry->value)
                ?: repo->included;
    return 0;
}

/* libgit2 1.5 knows neither a worktree's own file nor an include that depends on a remote's URL.
 * Either may name the user's ignore file or identity. */
static void load_extra_configs(struct host_repo *repo)
{
    if (host_flag(repo, "extensions.worktreeconfig", false))
        repo->own = open_config(repo->git_dir, "config.worktree");
    git_config_foreach_match(repo->config, "^includeif\\.hasconfig:remote\\.\\*\\.url:.+\\.path$",
                             include_if_remote_matches, repo);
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
        snapshot_config(config, repo->repository, &repo->config) == 0) {
        load_extra_configs(repo);
        return repo;
    }

    host_repo_give_up(repo, git_last_message());
    repo->config = open_config(repo->common_dir, "config"); /* it may still say what to ignore */
    return repo;
}

/* Returns 0 if it is not set. */
static git_config_level_t level_in(const git_config *config, const char *name)
{
    git_config_entry *entry;
    if (!config || git_config_get_entry(&entry, config, name) < 0)
        return 0;
    git_config_level_t level = entry->level;
    git_config_entry_free(entry);
    return level;
}

static const git_config *config_with(const struct host_repo *repo, const char *name)
{
    git_config_level_t level = repo ? level_in(repo->config, name) : 0;
    if (repo && level_in(repo->own, name))
        return repo->own;
    if (repo && level < GIT_CONFIG_LEVEL_LOCAL && level_in(repo->included, name))
        return repo->included;
    return level ? repo->config : user_config;
}

const char *host_setting(const struct host_repo *repo, const char *name)
{
    const char *value;
    return git_config_get_string(&value, config_with(repo, name), name) == 0 ? value : NULL;
}

bool host_flag(const struct host_repo *repo, const char *name, bool fallback)
{
    int value;
    return git_config_get_bool(&value, config_with(repo, name), name) == 0 ? value : fallback;
}

bool host_repo_has_object(const struct host_repo *repo, const git_oid *id)
{
    auto_git(odb) *odb = NULL;
    return repo && repo->repository && git_repository_odb(&odb, repo->repository) == 0 &&
           git_odb_exists_ext(odb, id, GIT_ODB_LOOKUP_NO_REFRESH);
}

bool host_repo_has_attribute(struct host_repo *repo, const char *path, const char *name)
{
    const char *value;
    return repo && repo->repository && host_repo_index(repo) &&
           git_attr_get(&value, repo->repository, 0, path, name) == 0 &&
           git_attr_value(value) == GIT_ATTR_VALUE_STRING;
}

char *host_repo_branch(const struct host_repo *repo)
{
    auto_git(reference) *head = NULL;
    const char *target =
        repo->repository && git_reference_lookup(&head, repo->repository, "HEAD") == 0
            ? git_reference_symbolic_target(head)
            : NULL;
    return target && starts_with(target, HEADS) ? xstrdup(target + strlen(HEADS)) : NULL;
}

git_commit *host_repo_head(const struct host_repo *repo)
{
    git_oid id;
    git_commit *commit = NULL;
    if (repo->repository && git_reference_name_to_id(&id, repo->repository, "HEAD") == 0)
        git_commit_lookup(&commit, repo->repository, &id);
    return commit;
}

/* With index.skipHash, as feature.manyFiles sets it, git leaves out the checksum that libgit2
 * needs. */
git_index *host_index_parse(struct buffer *bytes)
{
    git_index *index = NULL;
    git_oid checksum;
    if (bytes->length < OID_SIZE)
        return NULL;
    buffer_truncate(bytes, bytes->length - OID_SIZE);
    sha1_of(bytes, checksum.id);
    buffer_append(bytes, &checksum, OID_SIZE);
    int fd = memfd_create("index", MFD_CLOEXEC); /* stays open, as libgit2 may read it again */
    auto_free char *path = xasprintf("/proc/self/fd/%d", fd);
    return write_all(fd, bytes->data, bytes->length) == 0 && git_index_open(&index, path) == 0
               ? index
               : NULL;
}

static git_index *read_index(const struct host_repo *repo)
{
    auto_free char *path = path_join(repo->git_dir, "index");
    auto_buffer struct buffer bytes = { 0 };
    git_index *index;
    if (git_index_open(&index, path) == 0)
        return index;
    return read_file_at(AT_FDCWD, path, MAX_INDEX, &bytes) == 0 ? host_index_parse(&bytes) : NULL;
}

static git_index *index_from_head(const struct host_repo *repo)
{
    auto_git(commit) *head = host_repo_head(repo);
    auto_git(tree) *tree = NULL;
    git_index *index;
    if (git_index_new(&index) < 0)
        abort(); /* out of memory */
    if (head && git_commit_tree(&tree, head) == 0)
        git_index_read_tree(index, tree);
    return index;
}

git_index *host_repo_index(struct host_repo *repo)
{
    if (repo->index)
        return repo->index;
    repo->index = repo->repository ? read_index(repo) : NULL;
    repo->index_is_from_head = !repo->index;
    repo->index = repo->index ?: index_from_head(repo);
    if (repo->repository) /* attributes and filters consult it too */
        git_repository_set_index(repo->repository, repo->index);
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
