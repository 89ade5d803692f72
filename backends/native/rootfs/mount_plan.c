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

/* All but /usr are directories on older systems, and links into /usr on newer ones. */
static const char *const system_directories[] = { "/usr",   "/bin",   "/sbin",  "/lib",
                                                  "/lib32", "/lib64", "/libx32" };

/* The parts of the host's /etc and /var that programs need, and that hold no secrets. */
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
    "/etc/R/Renviron", /* not Renviron.site or Rprofile.site, which may hold tokens */
    "/etc/R/ldpaths",        "/etc/R/Makeconf",
    "/etc/R/repositories",
};

/* Package managers under /usr keep their settings here, including registry tokens. */
static const char *const settings_under_usr[] = { "/usr/etc/npmrc", "/usr/local/etc" };

static const struct mount_entry common_entries[] = {
    { ENTRY_VOLUME, GUEST_WORKSPACE, "workspace", false },
    { ENTRY_VOLUME, GUEST_HOME, "home", false },
    { ENTRY_VOLUME, "/tmp", "tmp", false },
    { ENTRY_VOLUME, GUEST_LOGS, "logs", false },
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
    { ENTRY_READ_ONLY, "/proc/sys", NULL, false },
    { ENTRY_READ_ONLY, "/proc/sysrq-trigger", NULL, false },
    { ENTRY_READ_ONLY, "/proc/irq", NULL, false },
    { ENTRY_READ_ONLY, "/proc/bus", NULL, false },
    { ENTRY_READ_ONLY, "/proc/1", NULL, false }, /* protects the guest agent's oom_score_adj */

    { ENTRY_FILE, "/etc/hostname", GUEST_HOSTNAME "\n", false },
    { ENTRY_FILE, "/etc/hosts", GUEST_HOSTS, false },
    { ENTRY_FILE, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n", false },
    { ENTRY_FILE, "/etc/resolv.conf", GUEST_RESOLV_CONF, false },
    { ENTRY_FILE, "/etc/gitconfig", GUEST_GITCONFIG, false },
    { ENTRY_LINK, "/etc/mtab", "/proc/self/mounts", false },
};

void mount_plan_append(struct mount_plan *plan, struct mount_entry entry)
{
    if (plan->count == MOUNT_PLAN_MAX_ENTRIES)
        abort();
    plan->entries[plan->count++] = entry;
}

static void append(struct mount_plan *plan, struct mount_entry entry)
{
    if (plan->count >= MOUNT_PLAN_MAX_COMMON && entry.optional)
        return;
    entry.path = xstrdup(entry.path);
    entry.source = entry.source ? xstrdup(entry.source) : NULL;
    mount_plan_append(plan, entry);
}

void mount_plan_add(struct mount_plan *plan, enum entry_kind kind, const char *path,
                    const char *source)
{
    append(plan, (struct mount_entry){ kind, path, source, false });
}

void mount_plan_add_optional(struct mount_plan *plan, enum entry_kind kind, const char *path,
                             const char *source)
{
    append(plan, (struct mount_entry){ kind, path, source, true });
}

static bool is_within_any(const char *path, const char *const *directories, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (path_is_within(path, directories[i]))
            return true;
    return false;
}

bool mount_plan_is_system(const char *path)
{
    return is_within_any(path, system_directories, ARRAY_LEN(system_directories));
}

bool mount_plan_is_reserved(const char *path)
{
    static const char *const reserved[] = { GUEST_WORKSPACE, GUEST_HOME, GUEST_LOGS, GUEST_RUNTIME,
                                            "/proc",         "/dev",     "/etc" };
    return is_within_any(path, reserved, ARRAY_LEN(reserved));
}

/* A link into /usr stays a link, which is cheaper than a mount. */
static void add_from_host(struct mount_plan *plan, const char *path, bool optional)
{
    auto_free char *real = realpath(path, NULL);
    if (!real)
        return;
    bool linked = !streq(real, path) && mount_plan_is_system(real);
    append(plan, (struct mount_entry){ linked ? ENTRY_LINK : ENTRY_HOST, path, real, optional });
}

/* dpkg needs the accounts that the host's packages created. Only their names and ids are copied. */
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

static void add_accounts(struct mount_plan *plan, unsigned guest_id)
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
    mount_plan_add(plan, ENTRY_FILE, "/etc/passwd", users.data);
    mount_plan_add(plan, ENTRY_FILE, "/etc/group", groups.data);
}

static void hide_package_settings(struct mount_plan *plan)
{
    for (size_t i = 0; i < ARRAY_LEN(settings_under_usr); i++) {
        struct stat status;
        if (lstat(settings_under_usr[i], &status) < 0 || S_ISLNK(status.st_mode))
            continue;
        if (S_ISDIR(status.st_mode))
            mount_plan_add(plan, ENTRY_HIDDEN, settings_under_usr[i], NULL);
        else
            mount_plan_add(plan, ENTRY_DEVICE, settings_under_usr[i], "/dev/null");
    }
}

void mount_plan_append_over_image(struct mount_plan *plan)
{
    for (const struct mount_entry *entry = common_entries;
         entry < common_entries + ARRAY_LEN(common_entries); entry++)
        if (entry->kind == ENTRY_VOLUME ||
            !(starts_with(entry->path, "/etc/") || starts_with(entry->path, "/var/")))
            mount_plan_append(plan, *entry);
}

void mount_plan_add_system(struct mount_plan *plan, unsigned guest_id)
{
    for (size_t i = 0; i < ARRAY_LEN(system_directories); i++)
        add_from_host(plan, system_directories[i], false);
    hide_package_settings(plan);
    for (size_t i = 0; i < ARRAY_LEN(common_entries); i++)
        append(plan, common_entries[i]);
    add_accounts(plan, guest_id);

    glob_t found = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(settings_from_host); i++)
        glob(settings_from_host[i], i ? GLOB_APPEND : 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_from_host(plan, found.gl_pathv[i], true);
    globfree(&found);
}
