/* Programs need their files in /etc, but the host's /etc also has passwords, and not only in files
 * with a private mode. So a sandbox gets copies of these alone. The first to claim a path wins:
 *
 * 1. The mount plan's entries, which sandpit generates.
 * 2. Files whose checksum is still the one that their package shipped, unless `withheld` has them.
 *    The bytes that were checked are the bytes that are copied.
 * 3. The files in `allowed`, even if they were edited. Their formats have no place for a secret,
 *    except for OpenSSL's, which is filtered.
 * 4. The packages' templates in `defaults`, in place of the host's versions.
 * 5. Symlinks that lead into /usr, or to one of the above.
 *
 * Whatever is copied must be readable by every user of the host. A host without dpkg lacks only
 * the second kind. */
#include "backends/native/rootfs/root_view.h"

#include <fnmatch.h>
#include <glob.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <regex.h>
#include <stdio.h>

#include "backends/native/rootfs/conffiles.h"
#include "backends/native/rootfs/layers.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define ETC "/etc"
#define MAX_FILE_BYTES (4 * MIB)
#define MAX_DATABASE_BYTES (256 * MIB)
#define MAX_DEPTH 8

/* Patterns for glob(), below /etc. Most of these files are generated when a package is
 * installed, so dpkg has no checksum of them. */
static const char *const allowed[] = {
    "{localtime,timezone,os-release,lsb-release,debian_version,fedora-release,redhat-release}",
    "{services,protocols,rpc,mime.types,magic,shells,papersize,locale.alias,login.defs}",
    "{ca-certificates.conf,locale.gen,default/locale}",
    "{ld.so.cache,ld.so.conf,ld.so.conf.d/*.conf,ld-musl-*.path}",
    "{ssl/cert.pem,ssl/openssl.cnf,pki/tls/cert.pem,gnutls/config}",
    "{xml/catalog,xml/*.xml,sgml/*.cat}",
    "{matplotlibrc,python3/debian_config,fpc-*.cfg,R/ldpaths,R/Makeconf,texmf/web2c/texmf.cnf}",
    "maven/{m2.conf,logging/*}",
    /* Not net.properties or management/, which may hold passwords. */
    "java*/{jvm*.cfg,logging.properties,security/{java.security,*.policy,policy/*/*.policy}}",
    "java*/security/{nss.cfg,blocked.certs,public_suffix_list.dat}",
};

/* Patterns for fnmatch(), where * also matches a slash. */
static const char *const withheld[] = {
    /* A site's own package may ship credentials. */
    "*/settings*.xml", "*/pip.conf", "*npmrc", "*netrc", "*.key", "*.keytab", "*/private/*",
    "*secret*", "*credential*", "*.password", "/etc/ssh/*", "/etc/sudoers*",
    /* The host's sources and hooks do not work in a sandbox. */
    "/etc/apt/*", "/etc/dpkg/dpkg.cfg.d/*",
    /* This would replace the prompt that names the sandbox. */
    "/etc/bash.bashrc",
    /* Services do not run there, and these would tell which ones the host has enabled. */
    "/etc/rc?.d/*", "/etc/systemd/system/*", "/etc/systemd/user/*"
};

static const struct {
    const char *path, *template;
} defaults[] = {
    { "/etc/inputrc", "/usr/share/readline/inputrc" },
    { "/etc/R/Renviron", "/usr/lib/R/etc/Renviron.ucf" },
};

static bool is_below_etc(const char *path)
{
    return starts_with(path, ETC "/");
}

static bool is_withheld(const char *path)
{
    for (size_t i = 0; i < ARRAY_LEN(withheld); i++)
        if (fnmatch(withheld[i], path, 0) == 0)
            return true;
    return false;
}

static bool has_public_parents(const char *path)
{
    auto_free char *parent = xstrdup(path);
    for (char *slash; (slash = strrchr(parent, '/')) && slash != parent;) {
        struct stat status;
        *slash = '\0';
        if (stat(parent, &status) < 0 || !(status.st_mode & S_IXOTH))
            return false;
    }
    return true;
}

/* A file that is missing or private is left out. A shortage fails the build, since an incomplete
 * view would stay in the cache. */
static void note_read_failure(struct view_builder *builder)
{
    if (!builder->error && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EIO))
        builder->error = errno;
}

static bool has_md5(const struct buffer *content, const char *md5)
{
    unsigned char sum[EVP_MAX_MD_SIZE];
    char hex[MD5_HEX_LENGTH + 1];
    /* The property makes MD5 available on a host in FIPS mode. */
    if (!EVP_Q_digest(NULL, "MD5", "-fips", buffer_text(content), content->length, sum, NULL))
        return false;
    for (size_t i = 0; i < MD5_HEX_LENGTH / 2; i++)
        snprintf(hex + 2 * i, 3, "%02x", sum[i]);
    return streq(hex, md5);
}

/* Returns the mode for a copy, or 0 if the file is not public or cannot be read. */
static unsigned read_public(struct view_builder *builder, const char *path, struct buffer *content)
{
    struct stat status;
    auto_fd int fd = open_without_links(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd >= 0 && fstat(fd, &status) == 0) {
        if (!S_ISREG(status.st_mode) || !(status.st_mode & S_IROTH) || !has_public_parents(path))
            return 0;
        if (read_all(fd, MAX_FILE_BYTES, content) == 0)
            return status.st_mode & S_IXOTH ? 0755 : 0644;
    }
    note_read_failure(builder);
    return 0;
}

/* openssl needs its configuration, which can hold the passwords of keys and the PIN of a token. */
static void drop_openssl_passwords(struct buffer *content)
{
    regex_t pattern;
    auto_buffer struct buffer original = buffer_take(content);
    if (regcomp(&pattern, "_password|secret|pass:|\\<pin\\>", REG_EXTENDED | REG_ICASE) != 0)
        return;
    for (char *rest = original.data, *line; (line = strsep(&rest, "\n"));)
        if (regexec(&pattern, line, 0, NULL, 0) == REG_NOMATCH)
            buffer_printf(content, "%s%s", line, rest ? "\n" : "");
    regfree(&pattern);
}

/* Copies `source` to `path` if it is public and, unless `md5` is NULL, has that checksum. */
static bool copy_file(struct view_builder *builder, const char *path, const char *source,
                      const char *md5)
{
    auto_buffer struct buffer content = { 0 };
    unsigned mode = read_public(builder, source, &content);
    if (!mode || (md5 && !has_md5(&content, md5)))
        return false;
    if (!md5 && streq(basename(path), "openssl.cnf"))
        drop_openssl_passwords(&content);
    view_add_file(builder, path, buffer_text(&content), content.length, mode);

    /* With another time, Python would compile /etc's sitecustomize.py again at every start. */
    struct stat status;
    if (stat(source, &status) == 0)
        utimensat(builder->root, path + 1, (struct timespec[]){ status.st_atim, status.st_mtim },
                  AT_SYMLINK_NOFOLLOW);
    return true;
}

static void add_planned(struct view_builder *builder, const struct mount_entry *entry)
{
    const char *path = entry->path;
    struct stat status;
    if (entry->kind == ENTRY_FILE)
        view_add_file(builder, path, entry->source, strlen(entry->source), 0644);
    else if (entry->kind == ENTRY_LINK)
        view_add_link(builder, path, entry->source);
    else if (entry->kind == ENTRY_HOST && stat(entry->source, &status) == 0 &&
             !S_ISDIR(status.st_mode))
        view_add_file(builder, path, "", 0, 0644);
    else
        view_add_directory(builder, path);
}

/* A link into /usr stays a link, because programs read the time zone's name from it. */
static void add_allowed(struct view_builder *builder, const char *path)
{
    auto_free char *real = realpath(path, NULL);
    if (real && mount_plan_is_system(real))
        view_add_link(builder, path, real);
    else if (real)
        copy_file(builder, path, real, NULL);
}

/* When an upgrade keeps an edited file, the package's version is left beside it. */
static void add_if_unmodified(void *builder, const char *path, const char *md5)
{
    static const char *const suffixes[] = { "", ".dpkg-dist" };
    bool is_done = is_withheld(path);
    for (size_t i = 0; !is_done && i < ARRAY_LEN(suffixes); i++) {
        auto_free char *source = xasprintf("%s%s", path, suffixes[i]);
        is_done = copy_file(builder, path, source, md5);
    }
}

/* ucf keeps checksums too, but of generated files, such as those with a database's password. */
static void add_shipped(struct view_builder *builder)
{
    auto_buffer struct buffer text = { 0 };
    if (read_file_at(AT_FDCWD, PACKAGE_DATABASE "/status", MAX_DATABASE_BYTES, &text) < 0)
        note_read_failure(builder);
    else
        conffiles_parse(text.data, add_if_unmodified, builder);
}

static void add_link(struct view_builder *builder, const char *path)
{
    auto_free char *real = realpath(path, NULL);
    if (real && (mount_plan_is_system(real) ||
                 (is_below_etc(real) &&
                  faccessat(builder->root, real + 1, F_OK, AT_SYMLINK_NOFOLLOW) == 0)))
        view_add_link(builder, path, real);
}

static bool is_planned(const struct mount_plan *plan, const char *path)
{
    const struct mount_entry *entry = mount_plan_find(plan, path);
    return entry && entry->kind != ENTRY_DIRECTORY;
}

static void add_links_in(struct view_builder *builder, const struct mount_plan *plan,
                         const char *directory, unsigned depth)
{
    auto_dir DIR *listing = open_listing(AT_FDCWD, directory);
    if (!listing)
        note_read_failure(builder);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        struct stat status;
        auto_free char *path = xasprintf("%s/%s", directory, entry->d_name);
        if (entry->d_type == DT_REG || is_withheld(path) || is_planned(plan, path) ||
            lstat(path, &status) < 0)
            continue;
        bool is_public = (status.st_mode & S_IROTH) && (status.st_mode & S_IXOTH);
        if (S_ISLNK(status.st_mode))
            add_link(builder, path);
        else if (S_ISDIR(status.st_mode) && is_public && depth < MAX_DEPTH)
            add_links_in(builder, plan, path, depth + 1);
    }
}

static void find_allowed(glob_t *found)
{
    for (size_t i = 0; i < ARRAY_LEN(allowed); i++) {
        auto_free char *pattern = xasprintf(ETC "/%s", allowed[i]);
        glob(pattern, GLOB_BRACE | (i ? GLOB_APPEND : 0), NULL, found);
    }
}

static void build(struct view_builder *builder, const void *ctx)
{
    static const char *const mount_points[] = { "/dev", "/proc", "/run", "/sys" };
    const struct mount_plan *plan = ctx;
    for (size_t i = 0; i < ARRAY_LEN(mount_points); i++)
        view_add_directory(builder, mount_points[i]);
    for (size_t i = 0; i < plan->count; i++)
        if (mount_plan_is_on_root(plan, plan->entries[i].path))
            add_planned(builder, &plan->entries[i]);

    add_shipped(builder);

    glob_t found = { 0 };
    find_allowed(&found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_allowed(builder, found.gl_pathv[i]);
    globfree(&found);

    for (size_t i = 0; i < ARRAY_LEN(defaults); i++)
        copy_file(builder, defaults[i].path, defaults[i].template, NULL);
    add_links_in(builder, plan, ETC, 0);
}

static uint64_t stamp_file(uint64_t stamp, const char *path)
{
    struct stat status = { 0 };
    stat(path, &status);
    stamp = view_stamp_number(stamp, status.st_ino);
    stamp = view_stamp_number(stamp, (uint64_t)status.st_ctim.tv_sec);
    return view_stamp_number(stamp, (uint64_t)status.st_ctim.tv_nsec);
}

/* Covers the host's packages and the allowed files. A shipped file that is edited later needs no
 * new view, since the copy is still as it was shipped. Expanding the patterns is too slow for every
 * launch, so it is repeated only when /etc itself or the packages change. */
static uint64_t stamp_host(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static glob_t found;
    static uint64_t found_at;
    uint64_t stamp = stamp_file(0, PACKAGE_DATABASE "/status"), now = stamp_file(stamp, ETC);

    pthread_mutex_lock(&lock);
    if (found_at != now) {
        globfree(&found);
        found = (glob_t){ 0 };
        find_allowed(&found);
        found_at = now;
    }
    for (size_t i = 0; i < found.gl_pathc; i++)
        stamp = stamp_file(stamp, found.gl_pathv[i]);
    pthread_mutex_unlock(&lock);
    return stamp;
}

/* Covers what may differ between two servers, which may also be different releases. */
static uint64_t stamp_rules(const struct mount_plan *plan)
{
    uint64_t stamp = 0;
    for (size_t i = 0; i < ARRAY_LEN(withheld); i++)
        stamp = view_stamp_text(stamp, withheld[i]);
    for (size_t i = 0; i < ARRAY_LEN(defaults); i++)
        stamp = view_stamp_text(stamp, defaults[i].template);
    for (const struct mount_entry *entry = plan->entries; entry < plan->entries + plan->count;
         entry++)
        stamp =
            view_stamp_text(view_stamp_text(stamp + entry->kind, entry->path), entry->source ?: "");
    return stamp;
}

int root_view_open(struct view *view, const char *state_dir, const struct mount_plan *plan,
                   bool shifted)
{
    struct view_spec spec = { "root", stamp_host(), stamp_rules(plan), shifted, build, plan };
    return view_open(view, state_dir, &spec);
}
