#include "helper/project/rules.h"

#include "archive/git_layout.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "os/fd.h"

#define MAX_IGNORE_FILE (16 * MIB)

static const char credentials[] =
    ".env\n.env.*\n.env-*\n.env~\n\\#.env#\n*.env\n.envrc\n.dev.vars\n*.tfvars\n"
    "secrets.yml\nsecrets.yaml\nsecrets.json\nsecrets.toml\n**/.docker/config.json\n"
    "id_rsa\nid_dsa\nid_ecdsa\nid_ecdsa_sk\nid_ed25519\nid_ed25519_sk\n"
    "*.p12\n*.pfx\n*.jks\n*.keystore\n*.ppk\n*.kdbx\n*.tfstate\n*.tfstate.backup\n"
    ".netrc\n_netrc\n.pgpass\n.pypirc\n.git-credentials\ncredentials.json\nclient_secret*.json\n"
    "!*example*\n!*sample*\n!*template*\n!*.dist\n"
    ".ssh/\n.aws/\n.gnupg/\n.kube/\n";

/* Only names that nothing but a tool would use. A new build/ or dist/ may be the agent's work. */
static const char build_output[] =
    "node_modules/\n__pycache__/\n*.py[co]\n*.egg-info/\n.eggs/\n.venv/\nvenv/\n.tox/\n.nox/\n"
    ".pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.hypothesis/\n.ipynb_checkpoints/\n.coverage\n"
    ".nyc_output/\n.next/\n.nuxt/\n.svelte-kit/\n.parcel-cache/\n.turbo/\n.gradle/\n*.class\n"
    "CMakeFiles/\n*.o\n*.a\n*.so\n*.so.[0-9]*\na.out\n";

struct directory {
    char *path;
    size_t length;                  /* of the path, with a slash after it */
    const struct directory *parent; /* NULL where the rules begin, as at the top of a repository */
    struct host_repo *repo;
    struct patterns patterns;
    bool is_ignored;    /* so is everything in it that is not tracked */
    bool is_credential; /* likewise */
};

/* If the file exists but cannot be read, it may ignore anything. */
static struct buffer read_rules(int given)
{
    auto_fd int fd = given;
    struct buffer text = { 0 };
    if ((fd < 0 || read_all(fd, MAX_IGNORE_FILE, &text) < 0) && errno != ENOENT &&
        errno != ENOTDIR && errno != ELOOP && errno != EISDIR)
        buffer_puts(&text, "\n*\n");
    return text;
}

static char *excludes_file(const struct host_repo *repo)
{
    const char *home = getenv("HOME") ?: "", *base = getenv("XDG_CONFIG_HOME");
    const char *named = host_setting(repo, "core.excludesfile");
    if (named && starts_with(named, "~/"))
        return xasprintf("%s%s", home, named + 1);
    if (named)
        return path_join(repo ? repo->top : home, named);
    return base && *base ? xasprintf("%s/git/ignore", base)
                         : xasprintf("%s/.config/git/ignore", home);
}

/* The text is kept, since the file is out of reach by the time that a submodule needs it. */
static const char *global_rules(const struct host_repo *repo)
{
    static struct map files;
    auto_free char *path = excludes_file(repo);
    if (!map_get_text(&files, path)) {
        auto_buffer struct buffer text = read_rules(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
        map_put_text(&files, xstrdup(path), xstrdup(buffer_text(&text)));
    }
    return map_get_text(&files, path);
}

static void add_file(struct directory *directory, const char *in, const char *name, bool follows)
{
    auto_free char *path = path_join(in, name);
    int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC;
    auto_buffer struct buffer text =
        read_rules(follows ? open(path, flags) : open_without_links(path, flags));
    patterns_add(&directory->patterns, buffer_text(&text));
}

static bool is_ignored_in(const struct directory *directory, const char *path, bool is_directory)
{
    if (directory->is_ignored)
        return true;
    for (; directory; directory = directory->parent) {
        enum match match =
            patterns_match(&directory->patterns, path + directory->length, is_directory);
        if (match != MATCH_NONE)
            return match == MATCH_POSITIVE;
    }
    return false;
}

static const char *within(const struct host_repo *repo, const char *path)
{
    return path + (streq(repo->top, "/") ? 1 : strlen(repo->top) + 1);
}

static bool is_tracked(const struct directory *directory, const char *path, bool is_directory)
{
    struct host_repo *repo = directory->repo;
    return repo && host_repo_tracks(repo, within(repo, path), is_directory);
}

/* As for git, a directory is an ordinary one if its .git is no repository, or if the repository
 * around it tracks files in it. */
static struct host_repo *repo_with_top(struct rules *rules, const char *path,
                                       const struct directory *above)
{
    const struct directory *same =
        rules->original ? map_get_text(&rules->original->directories, path) : NULL;
    if (same)
        return same->parent ? NULL : same->repo;
    auto_free char *dot_git = path_join(path, ".git"), *inside = xasprintf("%s/", path);
    auto_fd int fd = open_without_links(dot_git, O_PATH | O_NOFOLLOW);
    if (fd < 0 || !above)
        return fd < 0 ? NULL : host_repo_open(path);
    auto_free char *git_dir = host_git_dir(path);
    auto_fd int opened = open(git_dir, O_PATH | O_CLOEXEC);
    if (rules->distrusts_nested || !git_is_repository(opened) ||
        (above->repo && git_index_find_prefix(NULL, host_repo_index(above->repo),
                                              within(above->repo, inside)) == 0))
        return NULL;
    return host_repo_open(path);
}

static struct directory *directory_at(struct rules *rules, const char *path)
{
    struct directory *directory = map_get_text(&rules->directories, path);
    if (directory)
        return directory;
    auto_free char *parent_path = path_parent(path);
    const struct directory *above =
        streq(path, rules->top) ? NULL : directory_at(rules, parent_path);
    directory = xzalloc(sizeof *directory);
    directory->path = xstrdup(path);
    directory->length = streq(path, "/") ? 1 : strlen(path) + 1;
    map_put_text(&rules->directories, directory->path, directory);

    directory->repo = repo_with_top(rules, path, above);
    if (directory->repo || !above)
        patterns_add(&directory->patterns, global_rules(directory->repo));
    if (directory->repo) {
        add_file(directory, directory->repo->common_dir, "info/exclude", true);
    } else if (above) {
        directory->parent = above;
        directory->repo = above->repo;
        directory->is_ignored = is_ignored_in(above, path, true);
        directory->is_credential = above->is_credential || patterns_match(&rules->credentials, path,
                                                                          true) == MATCH_POSITIVE;
    }
    directory->patterns.ignores_case = host_flag(directory->repo, "core.ignorecase", false);
    const char *text = rules->texts ? map_get_text(rules->texts, path) : NULL;
    if (text)
        patterns_add(&directory->patterns, text);
    else if (!directory->is_ignored)
        add_file(directory, path, ".gitignore", false);
    return directory;
}

static struct directory *directory_of(struct rules *rules, const char *path)
{
    auto_free char *above = path_parent(path);
    return directory_at(rules, above);
}

void rules_init(struct rules *rules, const char *root, const char *top, const char *state_dir)
{
    *rules = (struct rules){ root, top, state_dir, .credentials.ignores_case = true };
    patterns_add(&rules->credentials, credentials);
    patterns_add(&rules->build_output, build_output);
    global_rules(NULL);
    directory_at(rules, root);
}

void rules_init_changed(struct rules *rules, const struct rules *original, const struct map *texts)
{
    *rules = *original;
    rules->directories = (struct map){ 0 };
    rules->original = original;
    rules->texts = texts;
}

bool rules_ignore_root(struct rules *rules)
{
    for (char *path = xstrdup(rules->root); !streq(path, rules->top); path = path_parent(path)) {
        const struct directory *above = directory_of(rules, path);
        if ((is_ignored_in(above, path, true) ||
             patterns_match(&rules->credentials, path, true) == MATCH_POSITIVE) &&
            !is_tracked(above, path, true))
            return true;
    }
    return false;
}

static enum exclusion by_name(const struct rules *rules, const struct directory *directory,
                              const char *path, bool is_directory)
{
    if (is_ignored_in(directory, path, is_directory))
        return EXCLUDED_IGNORED;
    if (patterns_match(&rules->build_output, path, is_directory) == MATCH_POSITIVE)
        return EXCLUDED_BUILD_OUTPUT;
    return EXCLUDED_NOT;
}

enum exclusion rules_for_host(struct rules *rules, const char *path, bool is_directory)
{
    auto_free char *absolute = path_join(rules->root, path);
    if (path_is_within(absolute, rules->state_dir))
        return EXCLUDED_IGNORED;
    const struct directory *directory = directory_of(rules, absolute);
    if (is_tracked(directory, absolute, is_directory))
        return EXCLUDED_NOT;
    enum exclusion exclusion = by_name(rules, directory, absolute, is_directory);
    bool is_credential = directory->is_credential ||
                         patterns_match(&rules->credentials, path, is_directory) == MATCH_POSITIVE;
    return exclusion != EXCLUDED_IGNORED && is_credential ? EXCLUDED_CREDENTIAL : exclusion;
}

enum exclusion rules_for_sandbox(struct rules *rules, const char *path, bool is_directory)
{
    auto_free char *absolute = path_join(rules->root, path);
    if (path_is_within(absolute, rules->state_dir))
        return EXCLUDED_IGNORED;
    return by_name(rules, directory_of(rules, absolute), absolute, is_directory);
}

struct search {
    struct rules *before, *after;
    struct worktree *tree;
    const char *directory;
    char *found;
};

static void check_revealed(void *ctx, const char *name, const struct file_status *status)
{
    struct search *search = ctx;
    bool is_directory = status->mode == MODE_DIRECTORY;
    auto_free char *path = xasprintf("%s%s", search->directory, name),
                   *below = xasprintf("%s/", path);
    if (search->found || git_is_dot_git(name) ||
        rules_for_host(search->after, path, is_directory) != EXCLUDED_NOT)
        return;
    if (rules_for_host(search->before, path, is_directory) == EXCLUDED_IGNORED)
        search->found = xstrdup(path);
    else if (is_directory)
        search->found = rules_find_revealed(search->before, search->after, search->tree, below);
}

char *rules_find_revealed(struct rules *before, struct rules *after, struct worktree *tree,
                          const char *directory)
{
    struct search search = { before, after, tree, directory };
    auto_free char *path = xstrndup(directory, strlen(directory) - (*directory != '\0'));
    worktree_list(tree, path, check_revealed, &search);
    return search.found;
}

/* Source code that merely has a key in it, such as a test, is not one. */
static bool looks_secret(const char *name, const char *text)
{
    text += utf8_bom_length(text, strlen(text));
    text += strspn(text, " \t\r\n");
    if (starts_with(text, "-----BEGIN ") || starts_with(text, "Bag Attributes"))
        return strstr(text, " PRIVATE KEY");
    if (*text == '{')
        return strstr(text, "\"private_key\"") && strstr(text, " PRIVATE KEY-----");
    if (streq(name, ".npmrc") || streq(name, ".yarnrc.yml"))
        return strcasestr(text, "auth") || strstr(text, "_password");
    return starts_with(text, "PuTTY-User-Key-File") ||
           (starts_with(text, "# created: ") && strstr(text, "\nAGE-SECRET-KEY-1"));
}

bool rules_is_secret(struct rules *rules, const char *path, const char *bytes, size_t length)
{
    if (length > RULES_MAX_SECRET)
        return false;
    auto_free char *text = xstrndup(bytes, length);
    if (!looks_secret(basename(path), text))
        return false;
    auto_free char *absolute = path_join(rules->root, path);
    return !is_tracked(directory_of(rules, absolute), absolute, false);
}

struct host_repo *rules_repo_at(struct rules *rules, const char *directory)
{
    auto_free char *absolute =
        *directory ? path_join(rules->root, directory) : xstrdup(rules->root);
    return directory_at(rules, absolute)->repo;
}

struct host_repo *rules_repo_of(struct rules *rules, const char *path, char **in_repo)
{
    auto_free char *absolute = path_join(rules->root, path);
    struct host_repo *repo = directory_of(rules, absolute)->repo;
    if (repo)
        *in_repo = xstrdup(within(repo, absolute));
    return repo;
}

char *rules_prefix(const struct rules *rules)
{
    const struct host_repo *repo =
        ((struct directory *)map_get_text(&rules->directories, rules->root))->repo;
    if (!repo || streq(repo->top, rules->root))
        return xstrdup("");
    return xasprintf("%s/", within(repo, rules->root));
}
