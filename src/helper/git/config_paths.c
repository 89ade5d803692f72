#include "helper/git/config_paths.h"

#include <limits.h>
#include <pwd.h>
#include <strings.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "base/text.h"
#include "helper/git/host_repo.h"
#include "os/fd.h"

/* The kernel's limit on symlinks, and git's on includes. */
#define MAX_LINKS 40
#define MAX_INCLUDE_DEPTH 10
#define MAX_CONFIG (4 * MIB)

struct config_file {
    struct config_paths *found;
    const char *directory; /* the directory that contains the file */
    json_t *hooks_paths;   /* collects the values of core.hooksPath */
    unsigned depth;
};

static void add_key(json_t *set, const char *key)
{
    json_object_set_new_nocheck(set, key, json_true());
}

/* Resolves a path that need not exist. Each symlink on the way is protected too, since replacing it
 * would redirect git. */
static char *resolve(struct config_paths *found, const char *path, unsigned *links)
{
    auto_free char *normalized = path_normalize(path);
    char *current = xstrdup("/");
    for (char *rest = normalized + 1, *part; (part = strsep(&rest, "/")) && *part;) {
        auto_free char *above = current;
        auto_free char *target = xzalloc(PATH_MAX + 1);
        current = streq(part, "..") ? path_parent(above) : path_join(above, part);
        if (readlink(current, target, PATH_MAX) < 0 || ++*links > MAX_LINKS)
            continue;
        add_key(found->paths, current);
        auto_free char *next = path_join(above, target);
        free(current);
        current = resolve(found, next, links);
    }
    return current;
}

static void add_path(struct config_paths *found, const char *path)
{
    auto_free char *resolved = resolve(found, path, &(unsigned){ 0 });
    add_key(found->paths, resolved);
}

/* Returns every path that a configuration value could refer to. */
static json_t *expand(const struct config_paths *found, const char *directory, const char *value)
{
    json_t *paths = json_array();
    bool is_at_home = value[0] == '~'; /* treat "~NAME" as any of the known homes */
    for (size_t i = 0; i < (is_at_home ? json_array_size(found->homes) : 1); i++) {
        const char *home = json_string_value(json_array_get(found->homes, i));
        auto_free char *path = is_at_home ? xasprintf("%s%s", home, strchrnul(value, '/'))
                                          : path_join(directory, value);
        json_array_append_new(paths, json_string_nocheck(path));
    }
    return paths;
}

static void add_config(struct config_paths *found, const char *path, json_t *hooks_paths,
                       unsigned depth);

/* Follows conditional includes unconditionally, since the condition may become true later. */
static int on_setting(const git_config_entry *entry, void *payload)
{
    const struct config_file *file = payload;
    if (!entry->value || !*entry->value)
        return 0;
    if (streq(entry->name, "core.hookspath")) {
        add_key(file->hooks_paths, entry->value);
        return 0;
    }
    json_auto_t *paths = expand(file->found, file->directory, entry->value);
    for (size_t i = 0; i < json_array_size(paths); i++)
        add_config(file->found, json_string_value(json_array_get(paths, i)), file->hooks_paths,
                   file->depth + 1);
    return 0;
}

/* libgit2 follows includes itself, without saying where a setting came from, and rejects the entire
 * file if it cannot open one. So give it a copy in which those sections are renamed to "x-clude".
 * Returns NULL early for a file with no relevant setting, because initializing libgit2 takes longer
 * than a small copy. */
static git_config *parse_config(const char *path)
{
    auto_buffer struct buffer text = { 0 };
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
        read_file_at(AT_FDCWD, path, MAX_CONFIG, &text) < 0 || text.length == 0 ||
        (!strcasestr(text.data, "[include") && !strcasestr(text.data, "hookspath")))
        return NULL;
    for (char *section = text.data; (section = strcasestr(section, "[include"));) {
        section[1] = 'x';
        section[2] = '-';
    }

    auto_fd int fd = memfd_create("config", MFD_CLOEXEC);
    auto_free char *copy = xasprintf("/proc/self/fd/%d", fd);
    auto_git(config) *config = NULL;
    git_config *snapshot = NULL;
    if (write_all(fd, text.data, text.length) == 0 && git_libgit2_init() > 0 &&
        git_config_open_ondisk(&config, copy) == 0)
        git_config_snapshot(&snapshot, config);
    return snapshot;
}

static void add_config(struct config_paths *found, const char *path, json_t *hooks_paths,
                       unsigned depth)
{
    add_path(found, path);
    auto_free char *directory = path_parent(path);
    auto_git(config) *config = depth > MAX_INCLUDE_DEPTH ? NULL : parse_config(path);
    if (config)
        git_config_foreach_match(config, "^(core\\.hookspath|x-clude(if\\..*)?\\.path)$",
                                 on_setting,
                                 &(struct config_file){ found, directory, hooks_paths, depth });
}

/* Also protects the targets of symlinks, since a hook is often a link to a script in the working
 * tree. */
static void add_hooks(struct config_paths *found, const char *directory)
{
    add_path(found, directory);
    auto_dir DIR *listing = opendir(directory);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        auto_free char *hook = path_join(directory, entry->d_name);
        if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN)
            add_path(found, hook);
    }
}

/* Relative values are resolved against `worktree`, or skipped if it is NULL. */
static void add_hooks_paths(struct config_paths *found, json_t *values, const char *worktree)
{
    const char *value;
    json_t *ignored;
    json_object_foreach (values, value, ignored) {
        if (!worktree && value[0] != '/' && value[0] != '~')
            continue;
        json_auto_t *paths = expand(found, worktree ?: "/", value);
        for (size_t i = 0; i < json_array_size(paths); i++)
            add_hooks(found, json_string_value(json_array_get(paths, i)));
    }
}

json_t *config_paths_homes(uid_t owner)
{
    json_t *homes = json_array();
    const char *home = getenv("HOME");
    if (home)
        json_array_append_new(homes, json_string_nocheck(home));
    const struct passwd *user = !home || owner != geteuid() ? getpwuid(owner) : NULL;
    if (user)
        json_array_append_new(homes, json_string_nocheck(user->pw_dir));
    return homes;
}

static json_t *files_from_environment(void)
{
    static const char *const variables[][2] = { { "XDG_CONFIG_HOME", "/git/config" },
                                                { "GIT_CONFIG_GLOBAL", "" },
                                                { "GIT_CONFIG_SYSTEM", "" } };
    json_t *files = json_array();
    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        const char *value = getenv(variables[i][0]) ?: "";
        auto_free char *path = xasprintf("%s%s", value, variables[i][1]);
        if (value[0] == '/')
            json_array_append_new(files, json_string_nocheck(path));
    }
    return files;
}

void config_paths_init(struct config_paths *found, json_t *homes)
{
    *found = (struct config_paths){ .paths = json_object(),
                                    .hooks_paths = json_object(),
                                    .homes = homes };
    static const char *const usual[] = { "/etc/gitconfig", "~/.gitconfig", "~/.config/git/config" };
    json_auto_t *all = files_from_environment();
    for (size_t i = 0; i < ARRAY_LEN(usual); i++) {
        json_auto_t *paths = expand(found, "/", usual[i]);
        json_array_extend(all, paths);
    }
    for (size_t i = 0; i < json_array_size(all); i++)
        add_config(found, json_string_value(json_array_get(all, i)), found->hooks_paths, 0);
    add_hooks_paths(found, found->hooks_paths, NULL);
}

void config_paths_add_worktree(struct config_paths *found, const char *directory)
{
    auto_free char *dot_git = path_join(directory, ".git");
    if (lstat(dot_git, &(struct stat){ 0 }) < 0)
        return;
    auto_free char *own = host_git_dir(directory), *common = host_common_dir(own);
    add_path(found, dot_git);
    add_path(found, own);
    add_path(found, common);

    auto_free char *config = path_join(common, "config"),
                   *own_config = path_join(own, "config.worktree");
    auto_free char *hooks = path_join(common, "hooks");
    json_auto_t *hooks_paths = json_copy(found->hooks_paths);
    add_config(found, config, hooks_paths, 0);
    add_config(found, own_config, hooks_paths, 0);
    add_hooks(found, hooks);
    add_hooks_paths(found, hooks_paths, directory);
}

void config_paths_add_enclosing(struct config_paths *found, const char *path)
{
    auto_free char *directory = xstrdup(path);
    for (char *end = directory + strlen(directory); end; end = strrchr(directory, '/')) {
        *end = '\0';
        config_paths_add_worktree(found, *directory ? directory : "/");
    }
}

/* Ignores case, as some file systems do. */
static bool is_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return strncasecmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

bool config_paths_contain(const struct config_paths *found, const char *path, bool is_link)
{
    const char *protected;
    json_t *ignored;
    json_object_foreach (found->paths, protected, ignored)
        if (is_within(path, protected) || (is_link && is_within(protected, path)))
            return true;
    return false;
}
