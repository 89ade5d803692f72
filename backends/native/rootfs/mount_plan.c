#include "backends/native/rootfs/mount_plan.h"

#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>

#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define FIRST_PERSONAL_ID 1000

/* Folders on older systems, and links into /usr on newer ones. */
static const char *const system_directories[] = { "/usr",   "/bin",   "/sbin",  "/lib",
                                                  "/lib32", "/lib64", "/libx32" };

/* The parts of the host's /etc and /var that programs miss, and that hold no secret. */
static const char *const settings_from_host[] = {
    "/etc/alternatives",     "/etc/ld.so.cache",
    "/etc/localtime",        "/etc/os-release",
    "/etc/services",         "/etc/protocols",
    "/etc/mime.types",       "/etc/fonts",
    "/var/cache/fontconfig", "/etc/matplotlibrc",
    "/etc/ssl/certs",        "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",  "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",    "/etc/pki/tls/cert.pem",
    "/etc/crypto-policies",  "/etc/java-*-openjdk",
    "/etc/maven/m2.conf", /* not its settings.xml, which may hold passwords */
    "/etc/maven/logging",    "/etc/ca-certificates/extracted",
};

/* Where package managers under /usr keep their settings, registry tokens among them. */
static const char *const settings_under_usr[] = { "/usr/etc/npmrc", "/usr/local/etc" };

static const struct entry common_entries[] = {
    { ENTRY_KEPT, GUEST_WORKSPACE, "workspace", false },
    { ENTRY_KEPT, GUEST_HOME, "home", false },
    { ENTRY_KEPT, "/tmp", "tmp", false },
    { ENTRY_KEPT, GUEST_LOGS, "logs", false },
    { ENTRY_LINK, "/var/tmp", "/tmp", false },
    { ENTRY_LINK, "/var/run", "/run", false },

    { ENTRY_DEVICE, "/dev/null", "/dev/null", false },
    { ENTRY_DEVICE, "/dev/zero", "/dev/zero", false },
    { ENTRY_DEVICE, "/dev/urandom", "/dev/urandom", false },
    { ENTRY_DEVICE, "/dev/random", "/dev/random", true },
    { ENTRY_DEVICE, "/dev/full", "/dev/full", true },
    { ENTRY_DEVICE, "/dev/tty", "/dev/tty", true },
    { ENTRY_DEVPTS, "/dev/pts", "newinstance,ptmxmode=666,mode=620,max=128", false },
    { ENTRY_LINK, "/dev/ptmx", "pts/ptmx", false },
    { ENTRY_LINK, "/dev/fd", "/proc/self/fd", false },
    { ENTRY_LINK, "/dev/stdin", "/proc/self/fd/0", false },
    { ENTRY_LINK, "/dev/stdout", "/proc/self/fd/1", false },
    { ENTRY_LINK, "/dev/stderr", "/proc/self/fd/2", false },

    { ENTRY_PROC, "/proc", NULL, false },
    { ENTRY_SEALED, "/proc/sys", NULL, false },
    { ENTRY_SEALED, "/proc/sysrq-trigger", NULL, false },
    { ENTRY_SEALED, "/proc/irq", NULL, false },
    { ENTRY_SEALED, "/proc/bus", NULL, false },
    { ENTRY_SEALED, "/proc/1", NULL, false }, /* the agent's oom_score_adj */

    { ENTRY_FILE, "/etc/hostname", GUEST_HOSTNAME "\n", false },
    { ENTRY_FILE, "/etc/hosts", GUEST_HOSTS, false },
    { ENTRY_FILE, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n", false },
    { ENTRY_FILE, "/etc/resolv.conf", GUEST_RESOLV_CONF, false },
    { ENTRY_FILE, "/etc/gitconfig", GUEST_GITCONFIG, false },
    { ENTRY_LINK, "/etc/mtab", "/proc/self/mounts", false },
};

void layout_append(struct layout *layout, struct entry entry)
{
    if (layout->count == LAYOUT_MAX_ENTRIES)
        abort();
    layout->entries[layout->count++] = entry;
}

static void append(struct layout *layout, struct entry entry)
{
    if (layout->count >= LAYOUT_MAX_COMMON && entry.optional)
        return;
    entry.path = xstrdup(entry.path);
    entry.source = entry.source ? xstrdup(entry.source) : NULL;
    layout_append(layout, entry);
}

void layout_add(struct layout *layout, enum entry_kind kind, const char *path, const char *source)
{
    append(layout, (struct entry){ kind, path, source, false });
}

void layout_offer(struct layout *layout, enum entry_kind kind, const char *path, const char *source)
{
    append(layout, (struct entry){ kind, path, source, true });
}

static bool is_within_any(const char *path, const char *const *directories, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (path_is_within(path, directories[i]))
            return true;
    return false;
}

bool layout_is_system(const char *path)
{
    return is_within_any(path, system_directories, ARRAY_LEN(system_directories));
}

bool layout_is_reserved(const char *path)
{
    static const char *const reserved[] = { GUEST_WORKSPACE, GUEST_HOME, GUEST_LOGS, GUEST_RUNTIME,
                                            "/proc",         "/dev",     "/etc" };
    return is_within_any(path, reserved, ARRAY_LEN(reserved));
}

/* A link into /usr stays a link, which is cheaper than a mount. */
static void add_from_host(struct layout *layout, const char *path, bool optional)
{
    auto_free char *real = realpath(path, NULL);
    if (!real)
        return;
    bool linked = !streq(real, path) && layout_is_system(real);
    append(layout, (struct entry){ linked ? ENTRY_LINK : ENTRY_HOST, path, real, optional });
}

/* dpkg needs the accounts that the host's packages have made. Only their names and ids are shown.
 */
static void add_system_accounts(struct buffer *users, struct buffer *groups)
{
    char strings[16 * KIB];
    FILE *file = fopen("/etc/passwd", "re");
    for (struct passwd user, *found;
         file && fgetpwent_r(file, &user, strings, sizeof strings, &found) == 0;)
        if (user.pw_uid > 0 && user.pw_uid < FIRST_PERSONAL_ID)
            buffer_printf(users, "%s:x:%u:%u::/nonexistent:/bin/false\n", user.pw_name, user.pw_uid,
                          user.pw_gid);
    file = file ? freopen("/etc/group", "re", file) : NULL;
    for (struct group group, *found;
         file && fgetgrent_r(file, &group, strings, sizeof strings, &found) == 0;)
        if (group.gr_gid > 0 && group.gr_gid < FIRST_PERSONAL_ID)
            buffer_printf(groups, "%s:x:%u:\n", group.gr_name, group.gr_gid);
    if (file)
        fclose(file);
}

static void add_accounts(struct layout *layout, unsigned guest_id)
{
    auto_buffer struct buffer users = { 0 }, groups = { 0 };
    buffer_printf(&users, "root:x:0:0::%s:/bin/bash\n", guest_id ? "/root" : GUEST_HOME);
    buffer_puts(&groups, "root:x:0:\n");
    if (guest_id) {
        buffer_printf(&users, "sandpit:x:%u:%u::" GUEST_HOME ":/bin/bash\n", guest_id, guest_id);
        buffer_printf(&groups, "sandpit:x:%u:\n", guest_id);
    } else {
        add_system_accounts(&users, &groups);
    }
    buffer_puts(&users, "nobody:x:65534:65534::/nonexistent:/bin/false\n");
    buffer_puts(&groups, "nogroup:x:65534:\n");
    layout_add(layout, ENTRY_FILE, "/etc/passwd", users.data);
    layout_add(layout, ENTRY_FILE, "/etc/group", groups.data);
}

static void hide_package_settings(struct layout *layout)
{
    for (size_t i = 0; i < ARRAY_LEN(settings_under_usr); i++) {
        struct stat status;
        if (lstat(settings_under_usr[i], &status) < 0 || S_ISLNK(status.st_mode))
            continue;
        if (S_ISDIR(status.st_mode))
            layout_add(layout, ENTRY_HIDDEN, settings_under_usr[i], NULL);
        else
            layout_add(layout, ENTRY_DEVICE, settings_under_usr[i], "/dev/null");
    }
}

void layout_append_over_image(struct layout *layout)
{
    for (const struct entry *entry = common_entries;
         entry < common_entries + ARRAY_LEN(common_entries); entry++)
        if (entry->kind == ENTRY_KEPT ||
            !(starts_with(entry->path, "/etc/") || starts_with(entry->path, "/var/")))
            layout_append(layout, *entry);
}

void layout_add_system(struct layout *layout, unsigned guest_id)
{
    for (size_t i = 0; i < ARRAY_LEN(system_directories); i++)
        add_from_host(layout, system_directories[i], false);
    hide_package_settings(layout);
    for (size_t i = 0; i < ARRAY_LEN(common_entries); i++)
        append(layout, common_entries[i]);
    add_accounts(layout, guest_id);

    glob_t found = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(settings_from_host); i++)
        glob(settings_from_host[i], i ? GLOB_APPEND : 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_from_host(layout, found.gl_pathv[i], true);
    globfree(&found);
}
