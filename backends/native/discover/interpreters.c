#include "backends/native/discover/interpreters.h"

#include <elf.h>
#include <limits.h>

#include "backends/backend.h"
#include "backends/native/discover/pyenv.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_LINKS 8

static const char *const programs[] = { "python3", "node", "ruby" };

/* Only these parts of a prefix are mounted. The rest may hold pip.conf, npmrc, .condarc, the
 * URLs of private channels, or the project in which a virtual environment was created. */
static const char *const prefix_parts[] = { "bin",     "lib",   "lib64", "libexec",
                                            "include", "share", "ssl",   "etc/fonts" };

/* Returns PREFIX, given PREFIX/bin/PROGRAM. */
static char *prefix_of(const char *program)
{
    auto_free char *directory = path_parent(program);
    return path_parent(directory);
}

bool is_elf_file(const char *path)
{
    char magic[SELFMAG];
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static bool is_world_readable(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & 005) == 005;
}

const char *interpreters_check_prefix(const struct interpreter_search *search, const char *prefix,
                                      const char *bin)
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

static const char *check_prefix(const struct interpreter_search *search, const char *prefix)
{
    auto_free char *bin = xasprintf("%s/bin", prefix);
    return interpreters_check_prefix(search, prefix, bin);
}

static bool mount_plan_has(const struct mount_plan *mount_plan, const char *path)
{
    for (size_t i = 0; i < mount_plan->count; i++)
        if (mount_plan->entries[i].kind == ENTRY_HOST &&
            path_is_within(path, mount_plan->entries[i].path))
            return true;
    return mount_plan_is_system(path);
}

static void expose_link(struct mount_plan *mount_plan, const char *path, const char *target)
{
    if (!mount_plan_has(mount_plan, path) && !mount_plan_is_reserved(path) && !strstr(path, "/../"))
        mount_plan_add_optional(mount_plan, ENTRY_LINK, path, target);
}

static void expose_prefix(struct mount_plan *mount_plan, const char *prefix)
{
    for (size_t i = 0; i < ARRAY_LEN(prefix_parts); i++) {
        auto_free char *part = xasprintf("%s/%s", prefix, prefix_parts[i]);
        auto_free char *real = realpath(part, NULL);
        if (real && !streq(real, part))
            expose_link(mount_plan, part, real);
        else if (real && !mount_plan_has(mount_plan, part))
            mount_plan_add_optional(mount_plan, ENTRY_HOST, part, part);
    }
}

static void add_to_path(const struct interpreter_search *search, const char *prefix)
{
    auto_free char *entry = xasprintf(":%s/bin:", prefix);
    auto_free char *so_far = xasprintf(":%s%s:", buffer_text(search->path), SYSTEM_PATH);
    if (!strstr(so_far, entry))
        buffer_puts(search->path, entry + 1);
}

/* A virtual environment's program is a chain of links, which may pass through ~/.local/bin. */
static void expose_links_to(struct mount_plan *mount_plan, const char *program, const char *real)
{
    auto_free char *current = xstrdup(program);
    char target[PATH_MAX];
    for (int hops = 0; hops < MAX_LINKS; hops++) {
        ssize_t length = readlink(current, target, sizeof target - 1);
        if (length < 0)
            return;
        target[length] = '\0';
        if (target[0] == '/') {
            expose_link(mount_plan, target, real);
            return;
        }
        auto_free char *directory = path_parent(current);
        free(current);
        current = xasprintf("%s/%s", directory, target);
    }
}

/* Returns a virtual environment's base interpreter, or NULL if the prefix is not such an
 * environment. */
static char *virtualenv_base(const char *prefix, const char *real)
{
    auto_free char *path = xasprintf("%s/pyvenv.cfg", prefix);
    auto_buffer struct buffer config = { 0 };
    buffer_puts(&config, "\n");
    if (read_file_at(AT_FDCWD, path, 64 * KIB, &config) < 0)
        return NULL;
    const char *home = strstr(config.data, "\nhome = ");
    if (!home || !path_is_within(real, prefix))
        return xstrdup(real);

    home += strlen("\nhome = "); /* the environment was created with --copies */
    auto_free char *base = xasprintf("%.*s/python3", (int)strcspn(home, "\r\n"), home);
    return realpath(base, NULL);
}

/* The environment is read-only in the sandbox, so pip installs to the home directory. Its
 * pyvenv.cfg is replaced with one that lets Python find those packages. */
static void expose_virtualenv(const struct interpreter_search *search, const char *prefix,
                              const char *program, const char *base)
{
    auto_free char *home = path_parent(base);
    auto_free char *path = xasprintf("%s/pyvenv.cfg", prefix);
    auto_free char *config = xasprintf("home = %s\ninclude-system-site-packages = true\n", home);
    expose_prefix(search->mount_plan, prefix);
    if (!mount_plan_is_system(prefix))
        mount_plan_add_optional(search->mount_plan, ENTRY_FILE, path, config);
    expose_links_to(search->mount_plan, program, base);
}

/* Returns why the program cannot be used, or NULL once it has been added. */
static const char *try_program(const struct interpreter_search *search, const char *program)
{
    auto_free char *real = realpath(program, NULL);
    auto_free char *literal_prefix = prefix_of(program);
    auto_free char *own_prefix = realpath(literal_prefix, NULL);
    if (!real || !own_prefix)
        return "its path cannot be resolved";
    auto_free char *base = virtualenv_base(own_prefix, real);
    auto_free char *prefix = prefix_of(base ?: real);

    /* Version managers replace the program with a script, or with a link to themselves. */
    const char *name = strrchr(program, '/') + 1;
    if (!is_elf_file(real) || strncmp(strrchr(real, '/') + 1, name, 2) != 0)
        return "it is a wrapper (put the real interpreter's bin directory first on PATH)";
    const char *reason = check_prefix(search, prefix);
    if (reason || (base && (reason = check_prefix(search, own_prefix))))
        return reason;

    expose_prefix(search->mount_plan, prefix);
    if (base)
        expose_virtualenv(search, own_prefix, program, base);
    const char *chosen = base ? own_prefix : prefix;
    if (streq(own_prefix, chosen) &&
        !streq(literal_prefix, chosen)) /* shebang lines use this path */
        expose_link(search->mount_plan, literal_prefix, chosen);
    add_to_path(search, chosen);
    return NULL;
}

static bool try_directory(const struct interpreter_search *search, const char *directory,
                          const char *name)
{
    auto_free char *program = xasprintf("%s/%s", directory, name);
    if (access(program, X_OK) < 0)
        return false;
    if (pyenv_owns(directory)) {
        auto_free char *chosen = pyenv_resolve(directory, name);
        if (!chosen) /* the version is "system", so try the next on PATH */
            return false;
        free(program);
        program = xstrdup(chosen);
    }

    const char *reason = try_program(search, program);
    if (reason)
        backend_add_check(search->checks, name, VERDICT_WARN, "%s was skipped: %s.", program,
                          reason);
    return !reason;
}

void interpreters_find(const struct interpreter_search *search)
{
    bool found[ARRAY_LEN(programs)] = { false };
    auto_free char *directories = xstrdup(getenv("PATH") ?: SYSTEM_PATH);
    for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));) {
        for (size_t length = strlen(directory); length > 1 && directory[length - 1] == '/';)
            directory[--length] = '\0';
        for (size_t i = 0; directory[0] == '/' && i < ARRAY_LEN(programs); i++)
            found[i] = found[i] || try_directory(search, directory, programs[i]);
    }
}
