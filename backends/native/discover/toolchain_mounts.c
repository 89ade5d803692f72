/* What to mount of each kind of installation. */
#include "backends/native/discover/toolchain.h"
#include "backends/native/discover/version_file.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* What Go ships in go.env. The host's copy may name a proxy and its password. */
#define GO_DEFAULTS \
    "GOPROXY=https://proxy.golang.org,direct\nGOSUMDB=sum.golang.org\nGOTOOLCHAIN=auto\n"

/* The parts that a release needs besides those of a Unix prefix, by a file that identifies it.
 * Maven's conf/settings.xml, Gradle's init.d and a JDK's conf/management may hold passwords. */
static const struct {
    const char *marker, *parts;
} release_parts[] = {
    { "pkg/tool", "pkg src api misc VERSION" },
    { "bin/java", "jmods jre release conf/security conf/logging.properties conf/sound.properties" },
    { "bin/m2.conf", "boot conf/logging conf/maven-system.properties" },
    { "bin/groovy", "conf/groovy-starter.conf" },
    { "bin/kotlinc", "build.txt" },
    { "bin/scala", "maven2 VERSION" },
    { "bin/elixir", "VERSION" },
    { "bin/erl", "erts-* releases" },
    { "dotnet", "host shared sdk sdk-manifests packs templates" },
    { "package.json", "package.json index.js dist node_modules" },
};

static void expose_release_parts(struct search *search, const char *prefix)
{
    expose_prefix(search, prefix);
    for (size_t i = 0; i < ARRAY_LEN(release_parts); i++)
        if (exists_in(prefix, release_parts[i].marker))
            expose_parts(search, prefix, release_parts[i].parts);
    if (exists_in(prefix, "go.env"))
        expose_replacement(search, prefix, "go.env", GO_DEFAULTS);
}

/* Some releases have their programs at the top, beside their settings. */
static void expose_executables(struct search *search, const char *directory)
{
    auto_glob glob_t found = glob_in(directory, "*");
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (is_executable_file(found.gl_pathv[i]))
            expose_path(search, found.gl_pathv[i]);
}

/* A program may be a link to another part of its release, such as a virtual environment. */
static void expose_link_targets(struct search *search, const char *bin, const char *release)
{
    auto_glob glob_t found = glob_in(bin, "*");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        auto_free char *real = realpath(found.gl_pathv[i], NULL);
        if (!real || !path_is_within(real, release) || search_is_visible(search, real) ||
            !is_executable_file(real))
            continue;
        auto_free char *directory = path_parent(real), *prefix = path_parent(directory);
        if (streq(basename(directory), "bin") && path_is_within(prefix, release)) {
            expose_release_parts(search, prefix);
            expose_parts(search, prefix, "pyvenv.cfg");
        } else {
            expose_path(search, real);
        }
    }
}

/* One version of a tool, which a version manager has unpacked in `match->root`. */
const char *expose_release(struct search *search, struct match *match)
{
    auto_free char *release = realpath(match->root, NULL), *bin = realpath(match->directory, NULL);
    if (!release || !bin)
        return REASON_UNRESOLVED;
    bool is_flat = !streq(basename(bin), "bin");
    auto_free char *prefix = is_flat ? xstrdup(bin) : path_parent(bin);
    const char *reason = search_check(search, prefix, bin);
    if (reason)
        return reason;

    expose_release_parts(search, prefix);
    if (is_flat)
        expose_executables(search, bin);
    if (!search_check(search, release, bin))
        expose_link_targets(search, bin, release);
    expose_link(search, match->root, release); /* shebang lines may use an alias of the version */
    if (exists_in(prefix, "bin/java") && !search_is_full(search))
        search_set_variable(search, "JAVA_HOME", prefix);
    match->bin = xstrdup(bin);
    return NULL;
}

/* A directory that holds nothing but installed programs. */
const char *expose_bin(struct search *search, struct match *match)
{
    auto_free char *bin = realpath(match->directory, NULL);
    if (!bin)
        return REASON_UNRESOLVED;
    auto_free char *prefix = path_parent(bin);
    const char *reason = search_check(search, prefix, bin);
    if (reason)
        return reason;
    expose_path(search, bin);
    if (match->toolchain->parts)
        expose_parts(search, prefix, match->toolchain->parts);
    match->bin = xstrdup(bin);
    return NULL;
}

/* Deno copies a script's configuration into a directory beside it, so bin is not mounted whole. */
const char *expose_scripts(struct search *search, struct match *match)
{
    match->bin = realpath(match->directory, NULL);
    const char *reason =
        match->bin ? search_check(search, match->bin, match->bin) : REASON_UNRESOLVED;
    if (!reason)
        expose_executables(search, match->bin);
    return reason;
}

/* A toolchain that is one file, which may be among personal scripts, as in ~/.local/bin. Only that
 * file is mounted, with the links to it, such as bunx. */
const char *expose_program(struct search *search, struct match *match)
{
    auto_free char *bin = realpath(match->directory, NULL);
    auto_free char *real = realpath_in(match->directory, match->toolchain->marker);
    if (!bin || !real)
        return REASON_UNRESOLVED;
    if (!search_is_visible(search, real) && !is_elf_file(real))
        return "it is a wrapper (put the real program's directory on PATH)";
    const char *reason = search_check(search, real, real);
    if (reason)
        return reason;

    auto_free char *prefix = realpath_in(bin, "..");
    if (prefix && exists_in(prefix, "conda-meta") && !search_check(search, prefix, bin))
        expose_prefix(search, prefix); /* conda's builds need its libraries */
    expose_path(search, real);
    auto_free char *pattern = xasprintf("%s*", match->toolchain->marker);
    auto_glob glob_t names = glob_in(bin, pattern);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        auto_free char *target = realpath(names.gl_pathv[i], NULL);
        if (target && streq(target, real))
            expose_link(search, names.gl_pathv[i], real);
    }
    match->bin = xstrdup(bin);
    return NULL;
}

const char *expose_go(struct search *search, struct match *match)
{
    auto_free char *real = realpath_in(match->directory, "go");
    if (!real || !is_executable_file(real))
        return NULL;
    if (search_is_visible(search, real) && search_has_on_path(search, match->directory)) {
        match->bin = xstrdup(match->directory);
        return NULL;
    }
    auto_free char *bin = path_parent(real), *goroot = path_parent(bin);
    if (!exists_in(goroot, "pkg/tool"))
        return "it is not in a GOROOT (put the real Go's bin directory on PATH)";
    const char *reason = search_check(search, goroot, bin);
    if (reason)
        return reason;
    expose_release_parts(search, goroot);
    match->bin = xstrdup(bin);
    return NULL;
}

/* asdf keeps a RUSTUP_HOME in each version's directory. */
static char *find_rustup_home(const char *bin)
{
    if (exists_in(bin, "../toolchains") && exists_in(bin, "../settings.toml"))
        return realpath_in(bin, "..");
    return directory_from_variable("RUSTUP_HOME", ".rustup");
}

/* mise's installs/rust/VERSION is a link to rustup's directory, and names one of its toolchains. */
static void choose_as_mise(const char *directory, const char *home, struct buffer *chosen)
{
    auto_free char *parent = path_parent(directory);
    auto_free char *pattern = xasprintf("toolchains/%s[-.]*", basename(directory));
    auto_glob glob_t found = glob_in(home, pattern);
    if (streq(basename(parent), "rust") && found.gl_pathc > 0)
        buffer_puts(chosen, basename(found.gl_pathv[found.gl_pathc - 1]));
}

/* The host's settings.toml lists the user's projects, so only its default is copied. */
static void expose_rustup_settings(struct search *search, const char *directory, const char *home)
{
    auto_buffer struct buffer chosen = { 0 }, text = { 0 }, settings = { 0 };
    buffer_puts(&chosen, getenv("RUSTUP_TOOLCHAIN") ?: "");
    if (chosen.length == 0)
        choose_as_mise(directory, home, &chosen);
    if (chosen.length == 0 && version_file_read(home, "settings.toml", &text))
        version_file_toml(text.data, "default_toolchain", &chosen);
    buffer_puts(&settings, "version = \"12\"\n");
    const char *name = buffer_text(&chosen);
    if (*name)
        buffer_printf(&settings, "default_toolchain = \"%.*s\"\n", (int)strcspn(name, " \"\\\n"),
                      name);
    expose_replacement(search, home, "settings.toml", settings.data);

    /* rustup fails if it has to create this directory and cannot. */
    auto_free char *hashes = xasprintf("%s/update-hashes", home);
    if (!search_is_visible(search, hashes))
        mount_plan_add_optional(search->mount_plan, ENTRY_DIRECTORY, hashes, NULL);
}

/* `rustup toolchain link` makes a symlink to a toolchain that is kept elsewhere. */
static void expose_rust_toolchains(struct search *search, const char *toolchains)
{
    expose_path(search, toolchains);
    auto_glob glob_t found = glob_in(toolchains, "*");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        auto_free char *real = realpath(found.gl_pathv[i], NULL);
        if (real && exists_in(real, "bin/rustc") && !search_check_prefix(search, real))
            expose_prefix(search, real);
    }
}

/* rustup itself runs in the sandbox, so that `cargo +nightly` and rust-toolchain.toml work. */
const char *expose_rustup(struct search *search, struct match *match)
{
    auto_free char *home = find_rustup_home(match->directory);
    auto_free char *toolchains = home ? realpath_in(home, "toolchains") : NULL;
    if (!toolchains)
        return "it has no toolchains (run rustup default stable, or set RUSTUP_HOME)";
    const char *reason = search_check(search, home, toolchains)
                             ?: search_check(search, toolchains, toolchains)
                             ?: expose_bin(search, match);
    if (reason)
        return reason;
    expose_rust_toolchains(search, toolchains);
    expose_parts(search, home, "toolchains");
    expose_rustup_settings(search, match->directory, home);
    if (!search_is_full(search))
        search_set_variable(search, "RUSTUP_HOME", home);
    return NULL;
}

/* These formulae keep their settings in the Cellar, so each is covered, and its parts are mounted
 * again. Only the cover is required: if the rest fails, the formula is missing. */
static void cover_formulae(struct search *search, const char *prefix)
{
    auto_glob glob_t formulae = glob_in(prefix, "Cellar/maven* Cellar/gradle*");
    for (size_t i = 0; i < formulae.gl_pathc; i++) {
        const char *formula = formulae.gl_pathv[i];
        mount_plan_add(search->mount_plan, ENTRY_HIDDEN, formula, NULL);
        mount_plan_add_optional(search->mount_plan, ENTRY_TMPFS, formula,
                                "mode=755,size=64k,nr_inodes=256");
        expose_parts(search, formula, "*/bin");
        auto_glob glob_t releases = glob_in(formula, "*/libexec");
        for (size_t j = 0; j < releases.gl_pathc; j++)
            expose_release_parts(search, releases.gl_pathv[j]);
    }
}

/* Homebrew's etc and var hold the settings and data of services, and its taps may hold tokens. */
const char *expose_homebrew(struct search *search, struct match *match)
{
    auto_free char *prefix = realpath(match->root, NULL);
    auto_free char *cellar = realpath_in(match->root, "Cellar");
    if (!prefix || !cellar)
        return REASON_UNRESOLVED;
    const char *reason = search_is_full(search) ? REASON_FULL : search_check_prefix(search, prefix);
    if (reason)
        return reason;
    if (!search_is_visible(search, cellar)) {
        expose_prefix(search, prefix);
        expose_parts(search, prefix, match->toolchain->parts);
        cover_formulae(search, prefix);
    }
    expose_link(search, match->root, prefix);
    match->bin = xstrdup(match->directory);
    return NULL;
}
