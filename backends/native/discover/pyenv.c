#include "backends/native/discover/pyenv.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "os/fd.h"

#define MAX_VERSION_FILE (4 * KIB)

bool pyenv_owns(const char *directory)
{
    auto_free char *versions = xasprintf("%s/../versions", directory);
    return streq(strrchr(directory, '/'), "/shims") && access(versions, F_OK) == 0;
}

static bool read_versions(const char *directory, const char *name, struct buffer *into)
{
    auto_free char *path = xasprintf("%s/%s", directory, name);
    if (read_file_at(AT_FDCWD, path, MAX_VERSION_FILE, into) < 0)
        buffer_clear(into);
    buffer_drop(into, utf8_bom_length(into->data, into->length));
    return into->length > 0;
}

/* Uses PYENV_VERSION, else the nearest .python-version, else the global version file. */
static void chosen_versions(const char *root, struct buffer *into)
{
    buffer_puts(into, getenv("PYENV_VERSION") ?: "");
    auto_free char *directory = getcwd(NULL, 0);
    while (into->length == 0 && directory && !read_versions(directory, ".python-version", into)) {
        char *parent = streq(directory, "/") ? NULL : path_parent(directory);
        free(directory);
        directory = parent;
    }
    if (into->length == 0)
        read_versions(root, "version", into);
}

/* Returns the exact version, or else the latest in its series: "3.12" may give "3.12.4". */
static char *installed_version(const char *versions, const char *wanted)
{
    auto_free char *series = xasprintf("%s.", wanted);
    char *best = NULL;
    auto_dir DIR *listing = opendir(versions);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        bool exact = streq(entry->d_name, wanted);
        if (exact || (starts_with(entry->d_name, series) &&
                      (!best || strverscmp(entry->d_name, best) > 0))) {
            free(best);
            best = xstrdup(entry->d_name);
        }
        if (exact)
            break;
    }
    return best;
}

char *pyenv_resolve(const char *shims, const char *name)
{
    auto_free char *root = path_parent(shims);
    auto_free char *versions = xasprintf("%s/versions", root);
    auto_buffer struct buffer chosen = { 0 };
    chosen_versions(root, &chosen);

    for (char *rest = chosen.data, *wanted; (wanted = strsep(&rest, ": \t\r\n"));) {
        if (streq(wanted, "system"))
            break;
        auto_free char *version = installed_version(versions, wanted);
        char *program = version ? xasprintf("%s/%s/bin/%s", versions, version, name) : NULL;
        if (program && access(program, X_OK) == 0)
            return program;
        free(program);
    }
    return NULL;
}
