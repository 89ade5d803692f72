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

/* Only these parts of a prefix are shown. The rest is where pip.conf, npmrc, .condarc and the
 * addresses of private channels live, or the project that a virtual environment was made in. */
static const char *const prefix_parts[] = { "bin",     "lib",   "lib64", "libexec",
                                            "include", "share", "ssl",   "etc/fonts" };

/* PREFIX of PREFIX/bin/PROGRAM. */
static char *prefix_of(const char *program)
{
    auto_free char *directory = path_parent(program);
    return path_parent(directory);
}

bool is_native_program(const char *path)
{
    char magic[SELFMAG];
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static bool is_open_to_all(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & 005) == 005;
}

const char *interpreters_objection_to(const struct interpreter_search *search, const char *prefix,
                                      const char *bin)
{
    if (layout_is_system(prefix))
        return NULL;
    for (const char *const *directory = search->private_directories; *directory; directory++)
        if (path_is_within(*directory, prefix))
            return "its prefix holds your home folder, ~/.local or the state folder";
    if (layout_is_reserved(prefix) || path_is_within(prefix, search->private_directories[0]))
        return "its prefix is at a path that sandboxes use themselves";
    if (search->as_stranger && !is_open_to_all(bin))
        return "only its owner may read it (cure: chmod -R o+rX on its prefix)";
    return NULL;
}

static const char *objection_to(const struct interpreter_search *search, const char *prefix)
{
    auto_free char *bin = xasprintf("%s/bin", prefix);
    return interpreters_objection_to(search, prefix, bin);
}

static bool layout_has(const struct layout *layout, const char *path)
{
    for (size_t i = 0; i < layout->count; i++)
        if (layout->entries[i].kind == ENTRY_HOST && path_is_within(path, layout->entries[i].path))
            return true;
    return layout_is_system(path);
}

static void show_link(struct layout *layout, const char *path, const char *target)
{
    if (!layout_has(layout, path) && !layout_is_reserved(path) && !strstr(path, "/../"))
        layout_offer(layout, ENTRY_LINK, path, target);
}

static void show_prefix(struct layout *layout, const char *prefix)
{
    for (size_t i = 0; i < ARRAY_LEN(prefix_parts); i++) {
        auto_free char *part = xasprintf("%s/%s", prefix, prefix_parts[i]);
        auto_free char *real = realpath(part, NULL);
        if (real && !streq(real, part))
            show_link(layout, part, real);
        else if (real && !layout_has(layout, part))
            layout_offer(layout, ENTRY_HOST, part, part);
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
static void show_links_to(struct layout *layout, const char *program, const char *real)
{
    auto_free char *current = xstrdup(program);
    char target[PATH_MAX];
    for (int hops = 0; hops < MAX_LINKS; hops++) {
        ssize_t length = readlink(current, target, sizeof target - 1);
        if (length < 0)
            return;
        target[length] = '\0';
        if (target[0] == '/') {
            show_link(layout, target, real);
            return;
        }
        auto_free char *directory = path_parent(current);
        free(current);
        current = xasprintf("%s/%s", directory, target);
    }
}

/* The interpreter that a virtual environment was made from, or NULL if the prefix is not one. */
static char *base_of_environment(const char *prefix, const char *real)
{
    auto_free char *path = xasprintf("%s/pyvenv.cfg", prefix);
    auto_buffer struct buffer settings = { 0 };
    buffer_puts(&settings, "\n");
    if (read_file_at(AT_FDCWD, path, 64 * KIB, &settings) < 0)
        return NULL;
    const char *home = strstr(settings.data, "\nhome = ");
    if (!home || !path_is_within(real, prefix))
        return xstrdup(real);

    home += strlen("\nhome = "); /* it was made with --copies */
    auto_free char *base = xasprintf("%.*s/python3", (int)strcspn(home, "\r\n"), home);
    return realpath(base, NULL);
}

/* It is read-only inside, so it must admit the packages that pip puts in the sandbox's home. */
static void show_environment(const struct interpreter_search *search, const char *prefix,
                             const char *program, const char *base)
{
    auto_free char *home = path_parent(base);
    auto_free char *path = xasprintf("%s/pyvenv.cfg", prefix);
    auto_free char *settings = xasprintf("home = %s\ninclude-system-site-packages = true\n", home);
    show_prefix(search->layout, prefix);
    if (!layout_is_system(prefix))
        layout_offer(search->layout, ENTRY_FILE, path, settings);
    show_links_to(search->layout, program, base);
}

/* Returns why the program cannot be used, or NULL once it has been added. */
static const char *try_program(const struct interpreter_search *search, const char *program)
{
    auto_free char *real = realpath(program, NULL);
    auto_free char *spelt_prefix = prefix_of(program);
    auto_free char *own_prefix = realpath(spelt_prefix, NULL);
    if (!real || !own_prefix)
        return "its path cannot be resolved";
    auto_free char *base = base_of_environment(own_prefix, real);
    auto_free char *prefix = prefix_of(base ?: real);

    /* Version managers put a script, or a link to themselves, in the program's place. */
    const char *name = strrchr(program, '/') + 1;
    if (!is_native_program(real) || strncmp(strrchr(real, '/') + 1, name, 2) != 0)
        return "it is a wrapper (cure: put the real one's bin folder first on PATH)";
    const char *objection = objection_to(search, prefix);
    if (objection || (base && (objection = objection_to(search, own_prefix))))
        return objection;

    show_prefix(search->layout, prefix);
    if (base)
        show_environment(search, own_prefix, program, base);
    const char *chosen = base ? own_prefix : prefix;
    if (streq(own_prefix, chosen) && !streq(spelt_prefix, chosen)) /* its scripts name this one */
        show_link(search->layout, spelt_prefix, chosen);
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
        if (!chosen) /* "system": the next on PATH */
            return false;
        free(program);
        program = xstrdup(chosen);
    }

    const char *objection = try_program(search, program);
    if (objection)
        backend_add_check(search->checks, name, VERDICT_WARN, "%s is passed over: %s.", program,
                          objection);
    return !objection;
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
