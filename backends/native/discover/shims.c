/* Resolves a version manager's shims by its own rules, without running it. The choice is the one
 * for the server's working directory. */
#include <ctype.h>

#include "backends/native/discover/toolchain.h"
#include "backends/native/discover/version_file.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define REASON_NO_VERSION "no installed version is selected, globally or for the server's directory"

/* Looks in the files of one directory. `tool` is NULL where a file holds nothing but versions. */
static bool read_choice(const char *directory, const char *files, const char *tool,
                        struct buffer *versions)
{
    auto_free char *names = xstrdup(files), *key = xasprintf("tools.%s", tool ?: "");
    auto_buffer struct buffer text = { 0 };
    for (char *rest = names, *name; versions->length == 0 && (name = strsep(&rest, " "));) {
        if (!directory || !version_file_read(directory, name, &text))
            continue;
        if (!tool) {
            buffer_puts(versions, text.data);
        } else if (streq(name, "package.json")) {
            json_auto_t *package = json_loads(text.data, 0, NULL);
            buffer_puts(versions, json_get_string(json_object_get(package, "volta"), tool, ""));
        } else if (strstr(name, ".toml")) {
            version_file_toml(text.data, key, versions);
        } else {
            version_file_table(text.data, tool, versions);
        }
    }
    return versions->length > 0;
}

/* Unless `versions` has some already, takes them from the nearest file that chooses any. */
static void read_nearest_choice(const char *files, const char *tool, struct buffer *versions)
{
    auto_free char *directory = getcwd(NULL, 0);
    for (char *slash = directory; slash && !read_choice(directory, files, tool, versions);)
        if ((slash = strrchr(directory, '/')))
            *slash = '\0';
}

/* Returns the exact version's directory, or else the latest in its series: "3.12" may give
 * "3.12.4". */
static char *find_version(const char *installed, const char *wanted)
{
    auto_free char *series = streq(wanted, "latest") ? xstrdup("") : xasprintf("%s.", wanted);
    auto_free char *best = NULL;
    auto_dir DIR *listing = opendir(installed);
    for (struct dirent *entry; *wanted && listing && (entry = next_entry(listing));) {
        if (streq(entry->d_name, wanted))
            return xasprintf("%s/%s", installed, wanted);
        if (entry->d_name[0] != '.' && starts_with(entry->d_name, series) &&
            (!best || strverscmp(entry->d_name, best) > 0)) {
            free(best);
            best = xstrdup(entry->d_name);
        }
    }
    return best ? xasprintf("%s/%s", installed, best) : NULL;
}

static bool has_program_for(const char *directory, const char *shims)
{
    auto_glob glob_t found = glob_in(directory, "*");
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (is_executable_file(found.gl_pathv[i]) && exists_in(shims, basename(found.gl_pathv[i])))
            return true;
    return false;
}

static bool add_matching(const char *release, const char *patterns, const char *shims,
                         struct buffer *directories)
{
    size_t length = directories->length;
    auto_glob glob_t found = glob_in(release, patterns);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        auto_free char *directory = path_normalize(found.gl_pathv[i]);
        if (has_program_for(directory, shims))
            buffer_printf(directories, ":%s", directory);
    }
    return directories->length > length;
}

/* Only a plugin's script knows where a release has its programs, so they are found by their shims.
 * Returns false if the choice is not installed, and true also for "system". */
static bool add_versions(const char *installed, struct buffer *versions, const char *shims,
                         struct buffer *directories)
{
    bool has_any = false;
    for (char *rest = versions->data, *wanted; (wanted = strsep(&rest, ": \t\r\n"));) {
        if (streq(wanted, "system"))
            return true;
        auto_free char *release = find_version(installed, wanted);
        if (release && !add_matching(release, "bin */bin", shims, directories))
            add_matching(release, ". *", shims, directories);
        has_any |= release != NULL;
    }
    return has_any;
}

void resolve_pyenv(const struct search *search, const struct match *match,
                   struct buffer *directories)
{
    auto_free char *root = path_parent(match->root), *installed = xasprintf("%s/versions", root);
    auto_buffer struct buffer versions = { 0 };
    buffer_puts(&versions, getenv(match->toolchain->variable) ?: "");
    read_nearest_choice(match->toolchain->version_files, NULL, &versions);
    if (read_choice(root, "version", NULL, &versions) && /* no choice means "system" */
        !add_versions(installed, &versions, match->root, directories))
        search_skip(search, match->toolchain->name, match->directory, REASON_NO_VERSION);
}

static void read_tool_choice(const struct toolchain *manager, const char *tool,
                             struct buffer *versions)
{
    auto_free char *variable = xasprintf("%s_%s_VERSION", manager->variable, tool);
    for (char *each = variable; *each; each++)
        *each = *each == '-' ? '_' : (char)toupper((unsigned char)*each);
    buffer_puts(versions, getenv(variable) ?: "");
    read_nearest_choice(manager->version_files, tool, versions);
    if (streq(manager->name, "mise")) {
        auto_free char *own = directory_from_variable("MISE_CONFIG_DIR", NULL);
        auto_free char *shared = directory_from_variable("XDG_CONFIG_HOME", ".config");
        read_choice(own ?: shared, own ? "config.toml" : "mise/config.toml", tool, versions);
        read_choice("/etc", "mise/config.toml", tool, versions);
    }
    read_choice(getenv("HOME"), ".tool-versions", tool, versions);
}

/* mise has the same layout as asdf. */
void resolve_asdf(const struct search *search, const struct match *match,
                  struct buffer *directories)
{
    auto_free char *root = path_parent(match->root);
    auto_glob glob_t tools = glob_in(root, "installs/*");
    for (size_t i = 0; i < tools.gl_pathc; i++) {
        auto_buffer struct buffer versions = { 0 };
        read_tool_choice(match->toolchain, basename(tools.gl_pathv[i]), &versions);
        if (!add_versions(tools.gl_pathv[i], &versions, match->root, directories))
            search_skip(search, match->toolchain->name, tools.gl_pathv[i], REASON_NO_VERSION);
    }
}

void resolve_volta(const struct search *search, const struct match *match,
                   struct buffer *directories)
{
    /* A separate npm comes before the one in Node's own directory. */
    static const char *const tools[] = { "npm", "pnpm", "yarn", "node" };
    auto_free char *root = path_parent(match->root);
    auto_buffer struct buffer text = { 0 };
    version_file_read(root, "tools/user/platform.json", &text);
    json_auto_t *platform = json_loads(buffer_text(&text), 0, NULL);
    const json_t *node = json_object_get(platform, "node");

    bool has_node = false;
    for (size_t i = 0; i < ARRAY_LEN(tools); i++) {
        auto_free char *installed = xasprintf("%s/tools/image/%s", root, tools[i]);
        auto_buffer struct buffer versions = { 0 };
        read_nearest_choice("package.json", tools[i], &versions);
        const char *key = streq(tools[i], "node") ? "runtime" : tools[i];
        if (versions.length == 0)
            buffer_puts(&versions, json_get_string(node, key, json_get_string(platform, key, "")));
        has_node = add_versions(installed, &versions, match->root, directories);
    }
    add_matching(root, "tools/image/packages/*/bin tools/image/packages/@*/*/bin", match->root,
                 directories);
    if (!has_node)
        search_skip(search, match->toolchain->name, match->directory, REASON_NO_VERSION);
}
