#include "backends/native/discover/interpreters.h"

#include <limits.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* Returns PREFIX, given PREFIX/bin/PROGRAM. */
static char *prefix_of(const char *program)
{
    auto_free char *directory = path_parent(program);
    return path_parent(directory);
}

/* A virtual environment's program is a chain of links, which may pass through ~/.local/bin. */
static void expose_links_to(struct search *search, const char *program, const char *real)
{
    auto_free char *current = xstrdup(program);
    char target[PATH_MAX];
    for (int hops = 0; hops < MAX_LINKS; hops++) {
        ssize_t length = readlink(current, target, sizeof target - 1);
        if (length < 0)
            return;
        target[length] = '\0';
        if (target[0] == '/') {
            expose_link(search, target, real);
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
static void expose_virtualenv(struct search *search, const char *prefix, const char *program,
                              const char *base)
{
    auto_free char *home = path_parent(base);
    auto_free char *path = xasprintf("%s/pyvenv.cfg", prefix);
    auto_free char *config = xasprintf("home = %s\ninclude-system-site-packages = true\n", home);
    expose_prefix(search, prefix);
    if (!mount_plan_is_system(prefix))
        mount_plan_add_optional(search->mount_plan, ENTRY_FILE, path, config);
    expose_links_to(search, program, base);
}

/* Returns why the program cannot be used, or NULL once it has been added. */
static const char *try_program(struct search *search, const char *program)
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
    const char *reason = search_check_prefix(search, prefix);
    if (reason || (base && (reason = search_check_prefix(search, own_prefix))))
        return reason;

    expose_prefix(search, prefix);
    if (base)
        expose_virtualenv(search, own_prefix, program, base);
    const char *chosen = base ? own_prefix : prefix;
    if (streq(own_prefix, chosen) &&
        !streq(literal_prefix, chosen)) /* shebang lines use this path */
        expose_link(search, literal_prefix, chosen);
    auto_free char *bin = xasprintf("%s/bin", chosen);
    search_add_to_path(search, bin, false);
    return NULL;
}

bool interpreter_add(struct search *search, const char *program)
{
    const char *reason = try_program(search, program);
    if (reason)
        search_skip(search, strrchr(program, '/') + 1, program, reason);
    return !reason;
}
