#include "guest/exec/language.h"

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "os/embedded.h"
#include "os/fd.h"

const struct language languages[LANGUAGE_COUNT] = {
    { "python", "python3", "python3", .preferred = ".venv/bin/python", .packages = ".local/lib",
      .options = { "-u" }, .driver = "python/driver.py", .suffix = "py", .has_standby = true,
      .validator = VALIDATOR_DRIVER },
    { "bash", "bash", "bash", .driver = "bash/driver.sh", .suffix = "sh", .saves_state = true,
      .always_rests = true, .validator = VALIDATOR_GUEST },
    { "javascript", "node", "nodejs",
      .options = { "--expose-internals", "--no-force-async-hooks-checks" },
      .driver = "javascript/driver.cjs", .suffix = "js", .needs_interrupt_pipe = true,
      .validator = VALIDATOR_DRIVER },
    { "ruby", "ruby", "ruby", .driver = "ruby/driver.rb", .suffix = "rb" },
    { "c", "cc", "gcc", .driver = "c/driver.sh", .suffix = "c", .compiled = true },
    { "cpp", "c++", "g++", .driver = "c/driver.sh", .suffix = "cpp", .compiled = true },
};

const struct language *language_find(const char *name)
{
    for (size_t i = 0; i < LANGUAGE_COUNT; i++)
        if (streq(languages[i].name, name))
            return &languages[i];
    return NULL;
}

char *language_locate(const struct language *language, struct error *err)
{
    if (language->preferred) {
        char *path = xasprintf("%s/%s", guest.workspace, language->preferred);
        if (access(path, X_OK) == 0)
            return path;
        free(path);
    }
    char *path = guest_find_program(language->program);
    if (!path && guest.is_in_image)
        error_set(err, ERR_UNAVAILABLE,
                  "This sandbox has no %s. Create one with an image that has it.",
                  language->program);
    else if (!path)
        error_set(err, ERR_UNAVAILABLE,
                  "This sandbox has no %s. Install the package '%s' on the host, and restart the "
                  "server.",
                  language->program, language->package);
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
