#include "guest/exec/language.h"

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "os/embedded.h"
#include "os/fd.h"

#define COMPILED .driver = "compiled/driver.sh", .starts_in_shell = true, .compiled = true

const struct language languages[LANGUAGE_COUNT] = {
    {
        .name = "python",
        .suffix = "py",
        .program = "python3",
        .preferred = ".venv/bin/python",
        .package = "python3",
        .packages = ".local/lib",
        .driver = "python/driver.py",
        .options = { "-u" },
        .has_standby = true,
        .sends_bundles = true,
        .validator = VALIDATOR_DRIVER,
    },
    {
        .name = "bash",
        .suffix = "sh",
        .program = "bash",
        .package = "bash",
        .driver = "bash/driver.sh",
        .saves_state = true,
        .always_rests = true,
        .validator = VALIDATOR_GUEST,
    },
    {
        .name = "javascript",
        .suffix = "js",
        .program = "node",
        .package = "nodejs",
        .driver = "javascript/driver.cjs",
        .options = { "--expose-internals", "--no-force-async-hooks-checks" },
        .needs_interrupt_pipe = true,
        .validator = VALIDATOR_DRIVER,
    },
    {
        .name = "typescript",
        .suffix = "ts",
        .runs_in = "javascript",
    },
    {
        .name = "ruby",
        .suffix = "rb",
        .program = "ruby",
        .package = "ruby",
        .driver = "ruby/driver.rb",
    },
    {
        .name = "r",
        .suffix = "R",
        .program = "Rscript",
        .package = "r-base-core",
        .driver = "r/driver.sh",
        .starts_in_shell = true,
        .only_closes_files = true,
    },
    {
        .name = "c",
        .suffix = "c",
        .program = "cc",
        .package = "gcc",
        COMPILED,
    },
    {
        .name = "cpp",
        .suffix = "cpp",
        .program = "c++",
        .package = "g++",
        COMPILED,
    },
    {
        .name = "go",
        .suffix = "go",
        .program = "go",
        .fallback = "/usr/local/go/bin/go",
        .package = "golang-go",
        .cache = ".cache/go-build",
        COMPILED,
    },
    {
        .name = "rust",
        .suffix = "rs",
        .program = "rustc",
        .fallback = "~/.cargo/bin/rustc",
        .package = "rustc",
        COMPILED,
    },
    {
        .name = "java",
        .suffix = "java",
        .program = "javac",
        .fallback = "~/.sdkman/candidates/java/current/bin/javac",
        .package = "default-jdk-headless",
        COMPILED,
    },
    {
        .name = "command",
        .suffix = "sh",
        .program = "bash",
        .package = "bash",
        .driver = "command/driver.sh",
        .starts_in_shell = true,
        .compiled = true,
        .validator = VALIDATOR_GUEST,
        .is_internal = true,
    },
};

static struct language contexts[MAX_CONTEXTS];

const struct language *language_in_slot(size_t slot)
{
    return slot < LANGUAGE_COUNT ? &languages[slot] : &contexts[slot - LANGUAGE_COUNT];
}

size_t language_slot(const struct language *language)
{
    size_t slot = 0;
    while (language_in_slot(slot) != language)
        slot++;
    return slot;
}

const struct language *language_find_context(const char *name)
{
    for (size_t i = 0; i < MAX_CONTEXTS; i++)
        if (contexts[i].context && streq(contexts[i].context, name))
            return &contexts[i];
    return NULL;
}

const struct language *language_add_context(size_t slot, const struct language *base,
                                            const char *name, const char *directory)
{
    struct language *context = &contexts[slot - LANGUAGE_COUNT];
    free(context->directory);
    *context = *base;
    context->context = xstrdup(name);
    context->directory = xstrdup(directory);
    context->has_standby = false;
    return context;
}

void language_remove_context(const struct language *context)
{
    struct language *own = &contexts[context - contexts];
    free(own->context);
    own->context = NULL;
}

const struct language *language_find(const char *name)
{
    for (size_t i = 0; i < LANGUAGE_COUNT; i++)
        if (streq(languages[i].name, name))
            return &languages[i];
    return NULL;
}

const struct language *language_runner(const struct language *language)
{
    return language->runs_in ? language_find(language->runs_in) : language;
}

/* Takes the path, and returns it if it is a program. */
static char *if_executable(char *path)
{
    if (access(path, X_OK) == 0)
        return path;
    free(path);
    return NULL;
}

static char *find_program(const struct language *language)
{
    const char *fallback = language->fallback;
    char *path = NULL;
    if (language->preferred)
        path = if_executable(xasprintf("%s/%s", guest.workspace, language->preferred));
    if (!path)
        path = guest_find_program(language->program);
    if (!path && fallback)
        path = if_executable(*fallback == '~' ? xasprintf("%s%s", guest.home, fallback + 1)
                                              : xstrdup(fallback));
    return path;
}

char *language_locate(const struct language *language, struct error *err)
{
    language = language_runner(language);
    char *path = find_program(language);
    if (!path)
        error_set(err, ERR_UNAVAILABLE,
                  "This sandbox has no %s. Install it with `sudo apt-get install -y %s`%s.",
                  language->program, language->package,
                  guest.is_in_image ? ", or create one with an image that has it" : "");
    return path;
}

static bool is_installed(const struct embedded *file)
{
    auto_free char *path = xasprintf("%s/%s", guest.runtime, file->name);
    struct stat status;
    return stat(path, &status) == 0 && (size_t)status.st_size == file->length;
}

int language_install(const struct language *language)
{
    size_t directory_length = strcspn(language->driver, "/") + 1;
    for (const struct embedded *file = embedded_files; file->name; file++)
        if (strncmp(file->name, language->driver, directory_length) == 0 && !is_installed(file) &&
            guest_write_file(guest.runtime, file->name, file->data, file->length) < 0)
            return -1;
    return 0;
}

int language_repair(const struct language *language)
{
    return is_installed(embedded_get(language->driver)) ? 0 : language_install(language);
}

bool language_is_unchanged(const struct language *language, const char *program)
{
    struct error err;
    auto_free char *now = language_locate(language, &err);
    auto_free char *packages =
        language->packages ? xasprintf("%s/%s", guest.home, language->packages) : NULL;
    return now && streq(now, program) && (!packages || access(packages, F_OK) < 0) &&
           is_installed(embedded_get(language->driver));
}
