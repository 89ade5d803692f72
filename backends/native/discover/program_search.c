#include "backends/native/discover/program_search.h"

#include <elf.h>

#include "backends/backend.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* Only these parts of a prefix are mounted. The rest may hold pip.conf, npmrc, .condarc, the
 * URLs of private channels, or the project in which a virtual environment was created. */
#define PREFIX_PARTS "bin lib lib64 libexec include share ssl etc/fonts"

/* Enough for a virtual environment, its base, another interpreter and Chromium. */
#define RESERVED_ENTRIES 24

static void add_variable(struct search *search, char *variable)
{
    buffer_append(&search->variables, &variable, sizeof variable);
}

static char *whole_path(const struct search *search)
{
    return xasprintf("%s:" SYSTEM_PATH "%s", buffer_text(&search->path_before),
                     buffer_text(&search->path_after));
}

char **search_finish(struct search *search, char *const *others)
{
    auto_free char *path = whole_path(search);
    search_set_variable(search, "PATH", path + 1);
    buffer_clear(&search->path_before);
    buffer_clear(&search->path_after);
    do
        add_variable(search, *others);
    while (*others++);
    return (void *)buffer_take(&search->variables).data;
}

bool search_has_on_path(const struct search *search, const char *directory)
{
    auto_free char *entry = xasprintf(":%s:", directory);
    auto_free char *path = whole_path(search), *so_far = xasprintf("%s:", path);
    return strstr(so_far, entry);
}

void search_add_to_path(struct search *search, const char *directory, bool is_after_system)
{
    if (!strchr(directory, ':') && !search_has_on_path(search, directory))
        buffer_printf(is_after_system ? &search->path_after : &search->path_before, ":%s",
                      directory);
}

void search_set_variable(struct search *search, const char *name, const char *value)
{
    char *const *variables = (void *)search->variables.data;
    auto_free char *start = xasprintf("%s=", name);
    for (size_t i = 0; i < search->variables.length / sizeof *variables; i++)
        if (starts_with(variables[i], start))
            return;
    add_variable(search, xasprintf("%s%s", start, value));
}

static bool is_world_readable(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & 005) == 005;
}

const char *search_check(const struct search *search, const char *prefix, const char *bin)
{
    if (mount_plan_is_system(prefix))
        return NULL;
    for (const char *const *directory = search->private_directories; *directory; directory++)
        if (path_is_within(*directory, prefix))
            return "its prefix holds your home directory, ~/.local or the state directory";
    if (mount_plan_is_reserved(prefix) || path_is_within(prefix, search->private_directories[0]))
        return "its prefix is at a path that sandboxes use themselves";
    if (search->runs_as_other_user && !is_world_readable(bin))
        return "only its owner may read it (run chmod -R o+rX on its prefix)";
    return NULL;
}

const char *search_check_prefix(const struct search *search, const char *prefix)
{
    auto_free char *bin = xasprintf("%s/bin", prefix);
    return search_check(search, prefix, bin);
}

void search_skip(const struct search *search, const char *name, const char *path,
                 const char *reason)
{
    backend_add_check(search->checks, name, VERDICT_WARN, "%s was skipped: %s.", path, reason);
}

bool search_is_visible(const struct search *search, const char *path)
{
    /* A later entry covers an earlier one. */
    for (size_t i = search->mount_plan->count; i-- > 0;) {
        const struct mount_entry *entry = &search->mount_plan->entries[i];
        if ((entry->kind == ENTRY_HOST || entry->kind == ENTRY_HIDDEN) &&
            path_is_within(path, entry->path))
            return entry->kind == ENTRY_HOST || mount_plan_is_system(path);
    }
    return mount_plan_is_system(path);
}

bool search_is_full(const struct search *search)
{
    return search->mount_plan->count > MOUNT_PLAN_MAX_COMMON - RESERVED_ENTRIES;
}

void search_undo(struct search *search, size_t count)
{
    while (search->mount_plan->count > count) {
        struct mount_entry *entry = &search->mount_plan->entries[--search->mount_plan->count];
        free((char *)entry->path);
        free((char *)entry->source);
    }
}

static bool is_planned(const struct search *search, const char *path)
{
    for (size_t i = 0; i < search->mount_plan->count; i++)
        if (streq(search->mount_plan->entries[i].path, path))
            return true;
    return search_is_visible(search, path);
}

void expose_link(struct search *search, const char *path, const char *target)
{
    if (!streq(path, target) && !is_planned(search, path) && !mount_plan_is_reserved(path) &&
        !strstr(path, "/../"))
        mount_plan_add_optional(search->mount_plan, ENTRY_LINK, path, target);
}

void expose_path(struct search *search, const char *path)
{
    auto_free char *real = realpath(path, NULL);
    if (real && !streq(real, path))
        expose_link(search, path, real);
    else if (real && !is_planned(search, path))
        mount_plan_add_optional(search->mount_plan, ENTRY_HOST, path, path);
}

void expose_parts(struct search *search, const char *prefix, const char *parts)
{
    auto_glob glob_t found = glob_in(prefix, parts);
    for (size_t i = 0; i < found.gl_pathc; i++)
        expose_path(search, found.gl_pathv[i]);
}

void expose_prefix(struct search *search, const char *prefix)
{
    expose_parts(search, prefix, PREFIX_PARTS);
}

void expose_replacement(struct search *search, const char *directory, const char *name,
                        const char *text)
{
    auto_free char *path = xasprintf("%s/%s", directory, name);
    if (!is_planned(search, path))
        mount_plan_add_optional(search->mount_plan, ENTRY_FILE, path, text);
}

glob_t glob_in(const char *directory, const char *patterns)
{
    auto_buffer struct buffer escaped = { 0 };
    for (const char *each = directory; *each; each++)
        buffer_printf(&escaped, "%s%c", strchr("*?[\\", *each) ? "\\" : "", *each);

    glob_t found = { 0 };
    auto_free char *list = xstrdup(patterns);
    for (char *rest = list, *pattern; (pattern = strsep(&rest, " "));) {
        auto_free char *path = xasprintf("%s/%s", buffer_text(&escaped), pattern);
        glob(path, pattern == list ? 0 : GLOB_APPEND, NULL, &found);
    }
    return found;
}

bool exists_in(const char *directory, const char *name)
{
    auto_free char *path = xasprintf("%s/%s", directory, name);
    return access(path, F_OK) == 0;
}

char *realpath_in(const char *directory, const char *name)
{
    auto_free char *path = xasprintf("%s/%s", directory, name);
    return realpath(path, NULL);
}

char *directory_from_variable(const char *variable, const char *in_home)
{
    const char *value = getenv(variable), *home = getenv("HOME");
    if (value && *value == '/')
        return realpath(value, NULL);
    return home && in_home ? realpath_in(home, in_home) : NULL;
}

bool is_executable_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool is_elf_file(const char *path)
{
    char magic[SELFMAG];
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}
