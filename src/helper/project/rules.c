#include "helper/project/rules.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "os/fd.h"

#define MAX_IGNORE_FILE (16 * MIB)

static const char credentials[] =
    ".env\n.env.*\n.env-*\n*.env\n.envrc\n.dev.vars\n"
    "id_rsa\nid_dsa\nid_ecdsa\nid_ecdsa_sk\nid_ed25519\nid_ed25519_sk\n"
    "*.p12\n*.pfx\n*.jks\n*.keystore\n*.ppk\n*.kdbx\n*.tfstate\n*.tfstate.backup\n"
    ".netrc\n_netrc\n.pgpass\n.pypirc\n.git-credentials\ncredentials.json\nclient_secret*.json\n"
    "!*example*\n!*sample*\n!*template*\n!*.dist\n"
    ".ssh/\n.aws/\n.gnupg/\n.kube/\n";

/* Only names that nothing but a tool would use. A new build/ or dist/ may be the agent's work. */
static const char build_output[] =
    "node_modules/\n__pycache__/\n*.py[co]\n*.egg-info/\n.eggs/\n.venv/\n.tox/\n.nox/\n"
    ".pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.hypothesis/\n.ipynb_checkpoints/\n.coverage\n"
    ".nyc_output/\n.next/\n.nuxt/\n.svelte-kit/\n.parcel-cache/\n.turbo/\n.gradle/\n*.class\n"
    "CMakeFiles/\n*.o\n";

struct directory {
    char *path;
    size_t length;                  /* of the path, with a slash after it */
    const struct directory *parent; /* NULL where the rules begin, as at the top of a repository */
    struct host_repo *repo;
    struct patterns patterns;
    bool is_ignored; /* so is everything in it that is not tracked */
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

static bool has_git(const char *directory)
{
    auto_free char *path = path_join(directory, ".git");
    auto_fd int fd = open_without_links(path, O_PATH | O_NOFOLLOW);
    return fd >= 0;
}

static struct directory *directory_at(struct rules *rules, const char *path)
{
    struct directory *directory = map_get_text(&rules->directories, path);
    if (directory)
        return directory;
    directory = xzalloc(sizeof *directory);
    directory->path = xstrdup(path);
    directory->length = streq(path, "/") ? 1 : strlen(path) + 1;
    map_put_text(&rules->directories, directory->path, directory);

    if (has_git(path)) {
        directory->repo = host_repo_open(path);
        patterns_add(&directory->patterns, global_rules(directory->repo));
        add_file(directory, directory->repo->common_dir, "info/exclude", true);
    } else if (streq(path, rules->top)) {
        patterns_add(&directory->patterns, global_rules(NULL));
    } else {
        auto_free char *above = path_parent(path);
        directory->parent = directory_at(rules, above);
        directory->repo = directory->parent->repo;
        directory->is_ignored = is_ignored_in(directory->parent, path, true);
    }
    directory->patterns.ignores_case = host_flag(directory->repo, "core.ignorecase", false);
    if (!directory->is_ignored)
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

static const char *within(const struct host_repo *repo, const char *path)
{
    return path + (streq(repo->top, "/") ? 1 : strlen(repo->top) + 1);
}

static bool is_tracked(const struct directory *directory, const char *path, bool is_directory)
{
    struct host_repo *repo = directory->repo;
    return repo && host_repo_tracks(repo, within(repo, path), is_directory);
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
    if (exclusion != EXCLUDED_NOT ||
        patterns_match(&rules->credentials, path, is_directory) != MATCH_POSITIVE)
        return exclusion;
    return EXCLUDED_CREDENTIAL;
}

enum exclusion rules_for_sandbox(struct rules *rules, const char *path, bool is_directory)
{
    auto_free char *absolute = path_join(rules->root, path);
    if (path_is_within(absolute, rules->state_dir))
        return EXCLUDED_IGNORED;
    return by_name(rules, directory_of(rules, absolute), absolute, is_directory);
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
