/* Git runs what a repository's configuration and hooks name. It finds those through `.git` (a
 * directory, or a file that names one), `commondir`, `config`, `config.worktree`, included files,
 * and `hooks` or core.hooksPath. Each of these becomes read-only, and each directory and link on
 * the way to it is pinned, so that it cannot be moved aside for another.
 *
 * Committing needs a writable git directory, for its lock files. Code could then add a `commondir`,
 * so a placeholder takes that name. But git ignores core.bare and core.worktree once there is a
 * commondir. A repository that depends on either gets none: its directory is read-only, but for
 * the subdirectories that hold data.
 *
 * A linked worktree and its git directory name each other by host paths. Git in the sandbox finds
 * nothing there, so `git worktree prune` and `git gc` would delete the worktree's HEAD and index.
 * Such a git directory is wholly read-only. If git in the sandbox needs to write to it, the
 * worktree is locked instead, as `git worktree lock` does. */
#include "backends/common/mounts/git_paths.h"

#include <limits.h>
#include <strings.h>

#include "backends/common/mounts/git_config.h"
#include "backends/common/mounts/scan.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_LINKS 40
#define MAX_INCLUDE_DEPTH 10 /* as git's */
/* Code may have written the files, so these bound the work of one search. */
#define MAX_STEPS 500000
#define MAX_BYTES_READ (64 * MIB)

enum if_missing {
    LEAVE_MISSING,
    MAKE_FILE,
    MAKE_DIRECTORY
};

struct search {
    struct git_paths *paths;
    json_t *seen;         /* git directories that have been protected already */
    json_t *global_hooks; /* values of core.hooksPath for every repository */
    size_t steps, bytes_read;
    int error; /* the first errno that may have left something unguarded */
};

struct settings {
    struct search *search;
    const char *directory; /* of the file being read */
    unsigned depth;
    json_t *hooks;
    bool is_bare, names_worktree;
};

static char *join(const char *directory, const char *name)
{
    if (name[0] == '/')
        return xstrdup(name);
    return xasprintf("%s/%s", streq(directory, "/") ? "" : directory, name);
}

static char *expand(const char *directory, const char *value)
{
    const char *home = getenv("HOME");
    return home && starts_with(value, "~/") ? join(home, value + 2) : join(directory, value);
}

static bool is_in_writable_mount(const struct search *search, const char *path)
{
    for (size_t i = 0; i < search->paths->mount_count; i++)
        if (search->paths->mounts[i].writable &&
            path_is_within(path, search->paths->mounts[i].host_path))
            return true;
    return false;
}

bool git_paths_inherits_read_only(const json_t *wanted, const char *path)
{
    auto_free char *above = xstrdup(path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        uint64_t kind = json_get_count(wanted, above, GUARD_PINNED);
        if (kind != GUARD_PINNED)
            return kind == GUARD_READ_ONLY;
    }
    return false;
}

static void add_guard(struct search *search, const char *path, enum guard_kind kind)
{
    json_t *wanted = search->paths->wanted;
    if (is_in_writable_mount(search, path) && json_get_count(wanted, path, 0) < kind)
        json_object_set_new_nocheck(wanted, path, json_integer(kind));
}

/* Records errno, unless it means that git could not use the path either. */
static void note_failure(struct search *search)
{
    if (errno != ENOENT && errno != ENOTDIR && errno != EACCES && errno != ENAMETOOLONG)
        search->error = search->error ?: errno;
}

/* If the server cannot create a placeholder, the parent becomes read-only, so that code cannot
 * create the path either. */
static int make_missing(struct search *search, const char *path, bool is_directory)
{
    auto_free char *parent = path_parent(path);
    if (!is_in_writable_mount(search, parent) ||
        git_paths_inherits_read_only(search->paths->wanted, path))
        return -1;
    if (placeholder_make(path, is_directory) == 0 || errno == EEXIST)
        return 0;
    add_guard(search, parent, GUARD_READ_ONLY);
    return -1;
}

static int examine(struct search *search, const char *path, enum if_missing if_missing,
                   struct stat *status)
{
    errno = E2BIG;
    if (++search->steps <= MAX_STEPS && lstat(path, status) == 0)
        return 0;
    note_failure(search);
    if (errno != ENOENT || if_missing == LEAVE_MISSING ||
        make_missing(search, path, if_missing == MAKE_DIRECTORY) < 0)
        return -1;
    return lstat(path, status);
}

/* Like realpath, but pins every component on the way. Returns NULL if the path does not resolve. */
static char *resolve_and_pin(struct search *search, const char *path, enum if_missing if_missing)
{
    auto_free char *current = xstrdup("/"), *pending = xstrdup(path);
    unsigned links = 0;
    for (char *rest = pending, *name; (name = strsep(&rest, "/"));) {
        if (!*name || streq(name, "."))
            continue;
        auto_free char *next = streq(name, "..") ? path_parent(current) : join(current, name);
        struct stat status;
        if (examine(search, next, rest && if_missing ? MAKE_DIRECTORY : if_missing, &status) < 0)
            return NULL;
        add_guard(search, next, GUARD_PINNED);

        char target[PATH_MAX] = "";
        if (S_ISLNK(status.st_mode)) {
            if (++links > MAX_LINKS || readlink(next, target, sizeof target - 1) < 0)
                return NULL;
            rest = rest ? xasprintf("%s/%s", target, rest) : xstrdup(target);
            free(pending);
            pending = rest;
        }
        if (!S_ISLNK(status.st_mode) || target[0] == '/') {
            free(current);
            current = xstrdup(target[0] ? "/" : next);
        }
    }
    return xstrdup(current);
}

/* Makes the path's target read-only. Returns its real path, or NULL. */
static char *protect(struct search *search, const char *path, enum if_missing if_missing)
{
    char *real = resolve_and_pin(search, path, if_missing);
    if (real)
        add_guard(search, real, GUARD_READ_ONLY);
    return real;
}

/* Opening a device or a FIFO can have side effects, so the type is checked through O_PATH first. */
static bool protect_and_read(struct search *search, const char *path, enum if_missing if_missing,
                             struct buffer *text)
{
    auto_free char *real = protect(search, path, if_missing);
    if (!real)
        return false;
    struct stat status;
    auto_fd int handle = open_without_links(real, O_PATH);
    auto_free char *reopened = xasprintf("/proc/self/fd/%d", handle);
    size_t allowance = MAX_BYTES_READ - MIN(search->bytes_read, MAX_BYTES_READ);
    bool failed =
        handle < 0 || fstat(handle, &status) < 0 ||
        (S_ISREG(status.st_mode) && read_file_at(AT_FDCWD, reopened, allowance, text) < 0);
    if (failed)
        note_failure(search);
    search->bytes_read += text->length;
    return !failed && !search->error;
}

/* Returns the path stored in a file such as `commondir` or `.git`, or NULL. */
static char *read_pointer(struct search *search, const char *directory, const char *name,
                          const char *prefix)
{
    auto_free char *file = join(directory, name);
    auto_buffer struct buffer text = { 0 };
    if (!protect_and_read(search, file, LEAVE_MISSING, &text) || text.length == 0 ||
        !starts_with(text.data, prefix))
        return NULL;
    while (text.length > strlen(prefix) && strchr("\r\n", text.data[text.length - 1]))
        buffer_truncate(&text, text.length - 1);
    return xstrdup(buffer_text(&text) + strlen(prefix));
}

/* Resolves what read_pointer returns. Returns NULL on failure. */
static char *follow_pointer(struct search *search, const char *directory, const char *name,
                            const char *prefix)
{
    auto_free char *pointer = read_pointer(search, directory, name, prefix);
    auto_free char *target = pointer ? join(directory, pointer) : NULL;
    return target ? resolve_and_pin(search, target, LEAVE_MISSING) : NULL;
}

static bool is_false(const char *value)
{
    static const char *const words[] = { "false", "no", "off", "0", "" };
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

static git_setting_cb on_setting;

static void read_config(struct settings *settings, const char *directory, const char *name)
{
    auto_free char *path = expand(directory, name), *parent = path_parent(path);
    auto_buffer struct buffer text = { 0 };
    if (settings->depth > MAX_INCLUDE_DEPTH ||
        !protect_and_read(settings->search, path, MAKE_FILE, &text))
        return;
    const char *outer = settings->directory;
    settings->directory = parent;
    settings->depth++;
    git_config_parse(buffer_text(&text), text.length, on_setting, settings);
    settings->depth--;
    settings->directory = outer;
}

/* Every includeIf is followed, because code can make its condition true, say by switching
 * branches. */
static void on_setting(void *ctx, const char *name, const char *value)
{
    struct settings *settings = ctx;
    if (streq(name, "core.bare"))
        settings->is_bare = !is_false(value);
    else if (!*value || settings->search->error)
        return;
    else if (streq(name, "core.worktree"))
        settings->names_worktree = true;
    else if (streq(name, "core.hookspath"))
        json_object_set_new_nocheck(settings->hooks, value, json_true());
    else if (streq(name, "include.path") || streq(name, "includeif.path"))
        read_config(settings, settings->directory, value);
}

/* A hook is often a link to a script among the project's files. */
static void protect_hooks(struct search *search, const char *directory, const char *name)
{
    auto_free char *path = expand(directory, name);
    auto_free char *real = protect(search, path, MAKE_DIRECTORY);
    auto_dir DIR *listing = real ? open_listing(AT_FDCWD, real) : NULL;
    for (struct dirent *entry; listing && !search->error && (entry = next_entry(listing));) {
        if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
            continue;
        auto_free char *hook = join(real, entry->d_name);
        free(protect(search, hook, MAKE_FILE));
    }
}

static void protect_hooks_paths(struct search *search, const char *directory, json_t *values)
{
    const char *value;
    json_t *unused;
    json_object_foreach (values, value, unused)
        protect_hooks(search, directory, value);
}

static void protect_all_but_data(struct search *search, const char *git_dir)
{
    static const char *const names[] = { "objects", "refs", "logs", "worktrees" };
    if (git_paths_inherits_read_only(search->paths->wanted, git_dir))
        return;
    /* A bare repository starts without `logs`, but a commit in its linked worktree needs that. */
    auto_free char *worktrees = join(git_dir, "worktrees"), *logs = join(git_dir, "logs");
    if (lstat(worktrees, &(struct stat){ 0 }) == 0)
        make_missing(search, logs, true);
    add_guard(search, git_dir, GUARD_READ_ONLY);
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        auto_free char *path = join(git_dir, names[i]);
        struct stat status;
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            add_guard(search, path, GUARD_WRITABLE);
    }
}

static bool has_same_path_in_sandbox(const struct search *search, const char *path)
{
    for (size_t i = 0; i < search->paths->mount_count; i++) {
        const struct mount *mount = &search->paths->mounts[i];
        if (streq(mount->path, mount->host_path) && path_is_within(path, mount->path))
            return true;
    }
    return false;
}

/* Whether git in the sandbox can follow the worktree's `.git` file to `git_dir`. */
static bool is_usable_in_sandbox(struct search *search, const char *git_dir, const char *worktree)
{
    if (has_same_path_in_sandbox(search, git_dir))
        return true;
    auto_free char *dot_git = join(worktree, ".git");
    auto_buffer struct buffer text = { 0 };
    return protect_and_read(search, dot_git, LEAVE_MISSING, &text) &&
           !starts_with(buffer_text(&text), "gitdir: /");
}

/* `worktree` is NULL if no `.git` leads here. */
static void protect_repository(struct search *search, const char *git_dir, const char *worktree)
{
    auto_free char *head = join(git_dir, "HEAD"), *commondir = join(git_dir, "commondir");
    json_object_set_new_nocheck(search->seen, git_dir, json_true());
    if (lstat(head, &(struct stat){ 0 }) < 0) { /* not a repository, and it must not become one */
        add_guard(search, git_dir, GUARD_READ_ONLY);
        return;
    }
    auto_free char *common = follow_pointer(search, git_dir, "commondir", "") ?: xstrdup(git_dir);
    json_auto_t *hooks = json_copy(search->global_hooks);
    struct settings settings = { search, .hooks = hooks };
    read_config(&settings, common, "config");

    auto_free char *usual = join(worktree ?: "", ".git");
    bool needs_own_settings =
        streq(common, git_dir) &&
        (!worktree || settings.is_bare || (settings.names_worktree && streq(git_dir, usual)));
    /* This also protects `gitdir`, which says where `git worktree repair` writes. */
    auto_free char *backlink = follow_pointer(search, git_dir, "gitdir", "");
    bool is_linked = backlink && !streq(common, git_dir);
    bool looks_prunable = is_linked && has_same_path_in_sandbox(search, git_dir) &&
                          !has_same_path_in_sandbox(search, backlink);
    if (is_linked && !(worktree && is_usable_in_sandbox(search, git_dir, worktree)))
        add_guard(search, git_dir, GUARD_READ_ONLY);
    else if (is_in_writable_mount(search, git_dir) &&
             (needs_own_settings ||
              placeholders_hold(search->paths->held, git_dir, looks_prunable) < 0))
        protect_all_but_data(search, git_dir);
    free(protect(search, commondir, LEAVE_MISSING));
    read_config(&settings, git_dir, "config.worktree");

    protect_hooks(search, common, "hooks");
    protect_hooks_paths(search, git_dir, hooks); /* hooks triggered by a push run in git_dir */
    if (worktree)
        protect_hooks_paths(search, worktree, hooks);
}

static void protect_worktree(struct search *search, const char *worktree)
{
    auto_free char *dot_git = join(worktree, ".git");
    auto_free char *git_dir = resolve_and_pin(search, dot_git, LEAVE_MISSING);
    struct stat status;
    if (git_dir && lstat(git_dir, &status) == 0 && !S_ISDIR(status.st_mode)) {
        free(git_dir);
        git_dir = follow_pointer(search, worktree, ".git", "gitdir: ");
    }
    if (git_dir)
        protect_repository(search, git_dir, worktree);
}

static void protect_found(struct search *search, const char *path, json_int_t found)
{
    if (found & FOUND_WORKTREE)
        protect_worktree(search, path);
    if (found & FOUND_UNSEARCHABLE)
        free(protect(search, path, LEAVE_MISSING));
    if (found & FOUND_GIT_DIR && !json_object_get(search->seen, path)) {
        auto_free char *git_dir = resolve_and_pin(search, path, LEAVE_MISSING);
        if (git_dir)
            protect_repository(search, git_dir, NULL);
    }
}

static void protect_above(struct search *search, const char *host_path)
{
    auto_free char *above = xstrdup(host_path);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        const char *path = *above ? above : "/";
        protect_found(search, path, scan_directory(path));
    }
}

static void read_global_configs(struct search *search)
{
    struct settings settings = { search, .hooks = search->global_hooks };
    const char *home = getenv("HOME"), *config_home = getenv("XDG_CONFIG_HOME");
    read_config(&settings, "/etc", "gitconfig");
    if (home)
        read_config(&settings, home, ".gitconfig");
    if (config_home && *config_home)
        read_config(&settings, config_home, "git/config");
    else if (home)
        read_config(&settings, home, ".config/git/config");
}

static bool is_guarded(const json_t *guarded, const char *git_dir)
{
    auto_free char *parent = path_parent(git_dir), *usual = join(parent, ".git");
    return streq(git_dir, usual) ? json_get_count(guarded, parent, 0) & FOUND_WORKTREE
                                 : json_get_count(guarded, git_dir, 0) & FOUND_GIT_DIR;
}

bool git_paths_is_plain_worktree(const json_t *guarded, const char *path, json_int_t found)
{
    json_auto_t *hooks = json_object();
    struct search search = { &(struct git_paths){ 0 }, .global_hooks = hooks }; /* it only reads */
    auto_free char *git_dir = NULL;
    if (found == FOUND_WORKTREE)
        git_dir = follow_pointer(&search, path, ".git", "gitdir: ");
    else if (found == FOUND_GIT_DIR)
        git_dir = xstrdup(path);
    auto_free char *common = git_dir ? follow_pointer(&search, git_dir, "commondir", "") : NULL;
    if (!common || !is_guarded(guarded, common))
        return false;

    auto_free char *parent = path_parent(git_dir), *worktrees = join(common, "worktrees");
    auto_free char *own_config = join(git_dir, "config.worktree");
    auto_buffer struct buffer text = { 0 };
    protect_and_read(&search, own_config, LEAVE_MISSING, &text);
    if (found == FOUND_WORKTREE) { /* core.hooksPath may name a directory among its files */
        read_global_configs(&search);
        read_config(&(struct settings){ &search, .hooks = hooks }, common, "config");
    }
    return streq(parent, worktrees) && text.length == 0 && json_object_size(hooks) == 0 &&
           !search.error;
}

bool git_paths_has_worktree_outside(const struct mount *mounts, size_t count, const char *git_dir)
{
    struct search search = { .paths = &(struct git_paths){ 0 } }; /* it only reads */
    auto_free char *dot_git = follow_pointer(&search, git_dir, "gitdir", "");
    if (!dot_git)
        return false;
    auto_free char *worktree = path_parent(dot_git);
    auto_free char *named = follow_pointer(&search, worktree, ".git", "gitdir: ");
    search.paths->mounts = mounts;
    search.paths->mount_count = count;
    return named && streq(named, git_dir) && !is_in_writable_mount(&search, dot_git);
}

/* Code may have written the worktree's `.git` file, so the repository has to name the worktree in
 * return, from a directory of its own. */
static char *find_main_git_dir(struct search *search, const char *worktree, const char *git_dir)
{
    auto_free char *common = follow_pointer(search, git_dir, "commondir", "");
    auto_free char *backlink = follow_pointer(search, git_dir, "gitdir", "");
    if (!common || !backlink)
        return NULL;
    auto_free char *dot_git = join(worktree, ".git"), *parent = path_parent(git_dir);
    auto_free char *worktrees = join(common, "worktrees");
    bool is_genuine = streq(backlink, dot_git) && streq(parent, worktrees) &&
                      scan_directory(common) & FOUND_GIT_DIR;
    return is_genuine ? xstrdup(common) : NULL;
}

static char *find_top(const char *directory)
{
    char *top = xstrdup(directory);
    for (unsigned found; !((found = scan_directory(top)) & FOUND_WORKTREE);) {
        auto_free char *below = top;
        if (found & FOUND_GIT_DIR || streq(below, "/"))
            return NULL;
        top = path_parent(below);
    }
    return top;
}

void git_checkout_find(const char *directory, struct git_checkout *out)
{
    struct search search = { .paths = &(struct git_paths){ 0 } }; /* it only reads */
    *out = (struct git_checkout){ .top = find_top(directory) };
    if (!out->top)
        return;
    auto_free char *dot_git = join(out->top, ".git");
    char link[PATH_MAX] = "";
    out->pointer = readlink(dot_git, link, sizeof link - 1) > 0
                       ? xstrdup(link)
                       : read_pointer(&search, out->top, ".git", "gitdir: ");
    auto_free char *target = out->pointer ? join(out->top, out->pointer) : NULL;
    out->git_dir = target ? resolve_and_pin(&search, target, LEAVE_MISSING) : NULL;
    out->common = out->git_dir ? find_main_git_dir(&search, out->top, out->git_dir) : NULL;
}

void git_checkout_clear(struct git_checkout *checkout)
{
    free(checkout->top);
    free(checkout->pointer);
    free(checkout->git_dir);
    free(checkout->common);
}

int git_paths_find(struct git_paths *paths, json_t *found, struct error *err)
{
    json_auto_t *seen = json_object(), *global_hooks = json_object();
    struct search search = { paths, .seen = seen, .global_hooks = global_hooks };
    read_global_configs(&search);
    for (size_t i = 0; i < paths->mount_count; i++)
        if (paths->mounts[i].writable)
            protect_above(&search, paths->mounts[i].host_path);

    /* Worktrees go first, so that a git directory counts as bare only if no worktree refers to
     * it. */
    const char *path;
    json_t *bits;
    json_object_foreach (found, path, bits)
        protect_found(&search, path, json_integer_value(bits) & FOUND_WORKTREE);
    json_object_foreach (found, path, bits)
        protect_found(&search, path, json_integer_value(bits) & ~FOUND_WORKTREE);

    if (search.error == E2BIG || search.error == EFBIG)
        return fail(err, ERR_LIMIT,
                    "The git configuration in a writable mount is too large to check. Mount a "
                    "smaller directory, or mount it read-only.");
    if (search.error)
        return fail(err, error_code_for_errno(search.error),
                    "Cannot read the git configuration in a writable mount: %s. Try again, or "
                    "mount it read-only.",
                    strerrordesc_np(search.error));
    return 0;
}
