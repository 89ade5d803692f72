/* The server's PATH is read once, in order, and each directory is compared with the table below.
 *
 * A version manager's shims need its configuration, which may hold secrets, and would run its
 * plugins. So shims are never mounted. They are replaced by the directories that they select, and
 * those go through the table in turn.
 *
 * Other rows mount an allow-list of the installation's parts, read-only and at the host's paths.
 * Credentials and caches are never on such a list. A tool looks for both in the home directory,
 * which is the sandbox's own and writable.
 *
 * A Python, Node or Ruby that no row covers is left to interpreters.c. That is how nvm, uv, conda
 * and virtual environments work. */
#include "backends/native/discover/toolchains.h"

#include <fnmatch.h>

#include "backends/backend.h"
#include "backends/native/discover/interpreters.h"
#include "backends/native/discover/toolchain.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MISE_FILES                                                                              \
    ".mise.local.toml mise.local.toml .mise.toml mise.toml mise/config.toml .mise/config.toml " \
    ".config/mise.toml .config/mise/config.toml .tool-versions"

/* clang-format off */
static const struct toolchain toolchains[] = {
    { KIND_SHIMS, "rbenv", "*rbenv/shims", "../versions", .resolve = resolve_pyenv,
      .variable = "RBENV_VERSION", .version_files = ".ruby-version" },
    { KIND_SHIMS, "nodenv", "*nodenv/shims", "../versions", .resolve = resolve_pyenv,
      .variable = "NODENV_VERSION", .version_files = ".node-version" },
    { KIND_SHIMS, "goenv", "*goenv/shims", "../versions", .resolve = resolve_pyenv,
      .variable = "GOENV_VERSION", .version_files = ".go-version" },
    { KIND_SHIMS, "pyenv", "*/shims", "../versions", .resolve = resolve_pyenv,
      .variable = "PYENV_VERSION", .version_files = ".python-version" },
    { KIND_SHIMS, "asdf", "*asdf*/shims", "../installs", .resolve = resolve_asdf,
      .variable = "ASDF", .version_files = ".tool-versions" },
    { KIND_SHIMS, "mise", "*/shims", "../installs", .resolve = resolve_asdf,
      .variable = "MISE", .version_files = MISE_FILES },
    { KIND_SHIMS, "Volta", "*/bin", "../tools/image", .resolve = resolve_volta },

    { KIND_MANAGED, "Nix", "*/nix/store", "../var/nix", .expose = expose_nix },
    { KIND_MANAGED, "Homebrew", "*", "Cellar", .expose = expose_homebrew,
      .parts = "sbin opt Cellar etc/ca-certificates etc/openssl*/cert.pem etc/openssl*/certs" },
    { KIND_MANAGED, "SDKMAN", "*/candidates/?/?", "../../../bin/sdkman-init.sh",
      .expose = expose_release },
    { KIND_MANAGED, "asdf", "*asdf*/installs/?/?", ".", .expose = expose_release },
    { KIND_MANAGED, "mise", "*mise*/installs/?/?", ".", .expose = expose_release },
    { KIND_MANAGED, "mise", "*/installs/?/?", "../../../shims", .expose = expose_release },
    { KIND_MANAGED, "Volta", "*/tools/image/packages/@?/?", ".", .expose = expose_release },
    { KIND_MANAGED, "Volta", "*/tools/image/?/?", ".", .expose = expose_release },

    { KIND_PROGRAM, "rustup", "*", "rustup", .expose = expose_rustup, .own_bin = ".cargo/bin" },
    { KIND_PROGRAM, "Go", "*", "go", .expose = expose_go, .own_bin = "go/bin" },
    { KIND_PROGRAM, "Bun", "*", "bun", .expose = expose_program, .own_bin = ".bun/bin" },
    { KIND_PROGRAM, "Deno", "*", "deno", .expose = expose_program, .own_bin = ".deno/bin" },

    { KIND_INSTALLED, "cargo install", "*/.cargo/bin", ".", .expose = expose_bin },
    { KIND_INSTALLED, "go install", "*/bin", "../pkg/mod", .expose = expose_bin },
    { KIND_INSTALLED, "go install", "*/go/bin", ".", .expose = expose_bin },
    { KIND_INSTALLED, "go install", "$GOBIN", ".", .expose = expose_bin },
    { KIND_INSTALLED, "deno install", "*/.deno/bin", ".", .expose = expose_scripts },
    { KIND_INSTALLED, "bun add", "*/bin", "../install/global", .expose = expose_bin,
      .parts = "install/global/node_modules" },
};
/* clang-format on */

static const char *const interpreters[] = { "python3", "node", "ruby" };

struct walk {
    struct search *search;
    bool has_interpreter[ARRAY_LEN(interpreters)];
    bool is_used[ARRAY_LEN(toolchains)];
    bool is_after_system;  /* the order is kept, so that a name means what it does on the host */
    json_t *seen;          /* the set of directories that were visited, resolved */
    json_t *found;         /* for each row's name, a list of directories as text */
    struct buffer unknown; /* a list of directories that nothing matched */
};

static bool matches(const char *pattern, const char *path)
{
    if (*pattern == '$') {
        auto_free char *named = directory_from_variable(pattern + 1, NULL);
        return named && streq(named, path);
    }
    auto_free char *start = xstrdup(pattern), *above = xstrdup(path);
    for (char *last; (last = strrchr(start, '/')) && strchr(last, '?');) {
        char *name = strrchr(above, '/');
        if (!name || strncmp(name, last, strcspn(last, "?")) != 0)
            return false;
        *last = *name = '\0';
    }
    return fnmatch(start, above, 0) == 0;
}

/* Returns the directory or parent that the row matches, or NULL. The caller frees the result. */
static char *find_root(const struct toolchain *toolchain, const char *directory)
{
    char *root = xstrdup(directory);
    for (char *slash; (slash = strrchr(root, '/')); *slash = '\0') {
        if (matches(toolchain->pattern, root)) {
            /* The marker's ".." must not follow a symlink to a version that is kept elsewhere. */
            auto_free char *base = xstrdup(root);
            const char *marker = toolchain->marker;
            for (; toolchain->kind == KIND_MANAGED && starts_with(marker, "../");
                 marker += strlen("../"))
                *(strrchr(base, '/') ?: base) = '\0';
            if (exists_in(base, marker))
                return root;
        }
        if (toolchain->kind != KIND_MANAGED)
            break;
    }
    free(root);
    return NULL;
}

static void note_found(struct walk *walk, const char *name, const char *directory)
{
    auto_buffer struct buffer list = { 0 };
    buffer_puts(&list, json_get_string(walk->found, name, ""));
    if (!strstr(buffer_text(&list), directory))
        append_to_list(&list, directory);
    json_object_set_new(walk->found, name, json_from_text(list.data));
}

/* A toolchain is added whole or not at all. */
static bool expose(struct walk *walk, struct match *match)
{
    struct search *search = walk->search;
    size_t count = search->mount_plan->count;
    const char *reason = match->toolchain->expose(search, match);
    auto_free char *bin = match->bin;
    if (!reason && search->mount_plan->count > count && search_is_full(search))
        reason = REASON_FULL;
    if (reason) {
        search_undo(search, count);
        search_skip(search, match->toolchain->name, match->directory, reason);
        return false;
    }
    if (bin && (search->mount_plan->count > count || !search_has_on_path(search, bin))) {
        search_add_to_path(search, bin, walk->is_after_system);
        note_found(walk, match->toolchain->name, bin);
    }
    walk->is_used[match->toolchain - toolchains] |= bin != NULL;
    return true;
}

/* Returns whether the directory has an interpreter that was added or reported. */
static bool add_interpreters(struct walk *walk, const char *directory, bool is_exposed)
{
    bool has_any = false;
    for (size_t i = 0; i < ARRAY_LEN(interpreters); i++) {
        auto_free char *program = xasprintf("%s/%s", directory, interpreters[i]);
        if (walk->has_interpreter[i] || access(program, X_OK) < 0)
            continue;
        has_any = true;
        walk->has_interpreter[i] = is_exposed || interpreter_add(walk->search, program);
    }
    return has_any;
}

/* Returns 1 if a row of this kind exposed the directory, -1 if one refused it, and otherwise 0. A
 * directory may be recognized by its own path, or by its resolved one. */
static int apply_rows(struct walk *walk, enum toolchain_kind kind, const char *directory,
                      const char *real)
{
    int result = 0;
    for (const struct toolchain *row = toolchains; row < toolchains + ARRAY_LEN(toolchains);
         row++) {
        if (row->kind != kind || (result != 0 && kind != KIND_PROGRAM))
            continue;
        auto_free char *root = find_root(row, directory);
        auto_free char *real_root = root || streq(real, directory) ? NULL : find_root(row, real);
        struct match match = { row, root ? directory : real, root ?: real_root, NULL };
        if (match.root)
            result = expose(walk, &match) ? 1 : -1;
    }
    return result;
}

static void visit_installed(struct walk *walk, const char *directory)
{
    auto_free char *real = realpath(directory, NULL);
    if (!real || json_object_get(walk->seen, real))
        return;
    json_object_set_new_nocheck(walk->seen, real, json_true());

    int managed = apply_rows(walk, KIND_MANAGED, directory, real);
    if (managed < 0)
        return;
    bool is_known = add_interpreters(walk, directory, managed > 0) || managed > 0;
    int program = apply_rows(walk, KIND_PROGRAM, directory, real);
    if (managed == 0 && program >= 0)
        is_known |= apply_rows(walk, KIND_INSTALLED, directory, real) != 0;
    if (!is_known && program == 0 && !search_has_on_path(walk->search, real))
        append_to_list(&walk->unknown, directory);
    walk->is_after_system |= streq(real, "/usr/bin");
}

static bool visit_shims(struct walk *walk, const char *directory)
{
    for (const struct toolchain *row = toolchains; row->kind == KIND_SHIMS; row++) {
        auto_free char *root = find_root(row, directory);
        if (!root)
            continue;
        auto_buffer struct buffer selected = { 0 };
        row->resolve(walk->search, &(struct match){ row, directory, root, NULL }, &selected);
        for (char *rest = selected.data, *each; (each = strsep(&rest, ":"));) {
            if (*each != '/')
                continue;
            visit_installed(walk, each);
            if (search_has_on_path(walk->search, each))
                note_found(walk, row->name, each);
        }
        return true;
    }
    return false;
}

static void report(const struct walk *walk)
{
    const char *name;
    json_t *list;
    json_object_foreach (walk->found, name, list)
        backend_add_check(walk->search->checks, name, VERDICT_OK, "%s", json_string_value(list));
    if (walk->unknown.length > 0)
        backend_add_check(walk->search->checks, "rest of PATH", VERDICT_OK,
                          "left out, as no known toolchain or needed interpreter is there: %s",
                          walk->unknown.data);
}

void toolchains_find(struct search *search)
{
    json_auto_t *seen = json_object(), *found = json_object();
    struct walk walk = { .search = search, .seen = seen, .found = found };
    auto_free char *directories = xstrdup(getenv("PATH") ?: SYSTEM_PATH);
    for (char *rest = directories, *entry; (entry = strsep(&rest, ":"));) {
        auto_free char *directory = *entry == '/' ? path_normalize(entry) : NULL;
        if (directory && !visit_shims(&walk, directory))
            visit_installed(&walk, directory);
    }
    for (size_t i = 0; i < ARRAY_LEN(toolchains); i++)
        if (walk.is_used[i] && toolchains[i].own_bin)
            buffer_printf(&search->path_after, ":" GUEST_HOME "/%s", toolchains[i].own_bin);
    report(&walk);
    buffer_clear(&walk.unknown);
}
