#include "backends/native/rootfs/mount_plan.h"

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

/* The parts of the host's /etc and /var that are mounted, because they are large or change without
 * a package changing. They hold no secrets. root_view.c copies the rest of /etc. */
static const char *const settings_from_host[] = {
    "/etc/alternatives",     "/var/lib/dpkg",        "/etc/fonts",
    "/var/cache/fontconfig", "/etc/ssl/certs",       "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",    "/etc/crypto-policies", "/etc/ca-certificates/extracted",
};

/* Debian's own would reset PATH in a login shell, and so hide the sandbox's toolchains. */
#define PROFILE                                           \
    "for script in /etc/profile.d/*.sh; do\n"             \
    "    if [ -r \"$script\" ]; then . \"$script\"; fi\n" \
    "done\n"                                              \
    "unset script\n"

/* The host's PAM stack may name a directory service, and needs /etc/shadow. su and runuser also
 * do without pam_limits, which would reset the rlimits that the guest agent has set. */
#define PAM_PERMIT(type) type " required pam_permit.so\n"
#define PAM_SWITCH_USER \
    "auth sufficient pam_rootok.so\n" PAM_PERMIT("account") PAM_PERMIT("session")

/* What a Debian system has even if it is empty. */
static const char *const usual_directories[] = {
    "/root",
    "/opt",
    "/srv",
    "/mnt",
    "/etc/apt/apt.conf.d",
    "/etc/apt/preferences.d",
    "/etc/apt/sources.list.d",
    "/etc/apt/keyrings",
    "/etc/profile.d",
    "/etc/apt/trusted.gpg.d",
    "/var/cache/apt",
    "/var/cache/debconf",
    "/var/lib/apt/lists",
    "/var/log/apt",
    "/var/mail",
    "/var/spool",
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
    { ENTRY_LINK, "/var/lock", "/run/lock", false },
    { ENTRY_DIRECTORY, "/run/lock", NULL, false },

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
    { ENTRY_FILE, GUEST_MEMINFO, "", false },    /* the guest agent keeps it up to date */
    { ENTRY_COVER, "/proc/meminfo", GUEST_MEMINFO, false },

    /* Programs expect to be able to list these. resources.c adds the rest of /sys. */
    { ENTRY_DIRECTORY, "/sys/block", NULL, false },
    { ENTRY_DIRECTORY, "/sys/class/power_supply", NULL, false },

    { ENTRY_FILE, "/etc/hostname", GUEST_HOSTNAME "\n", false },
    { ENTRY_FILE, "/etc/hosts", GUEST_HOSTS, false },
    { ENTRY_FILE, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n", false },
    { ENTRY_FILE, "/etc/resolv.conf", GUEST_RESOLV_CONF, false },
    { ENTRY_FILE, "/etc/gitconfig", GUEST_GITCONFIG, false },
    { ENTRY_FILE, "/etc/profile", PROFILE, false },
    { ENTRY_FILE, "/etc/pam.d/common-auth", "auth required pam_unix.so\n", false },
    { ENTRY_FILE, "/etc/pam.d/common-password", "password required pam_unix.so\n", false },
    { ENTRY_FILE, "/etc/pam.d/common-account", PAM_PERMIT("account"), false },
    { ENTRY_FILE, "/etc/pam.d/common-session", PAM_PERMIT("session"), false },
    { ENTRY_FILE, "/etc/pam.d/common-session-noninteractive", PAM_PERMIT("session"), false },
    { ENTRY_FILE, "/etc/pam.d/su", PAM_SWITCH_USER "@include common-auth\n", false },
    { ENTRY_FILE, "/etc/pam.d/runuser", PAM_SWITCH_USER, false },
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

const struct mount_entry *mount_plan_find(const struct mount_plan *plan, const char *path)
{
    for (size_t i = 0; i < plan->count; i++)
        if (streq(plan->entries[i].path, path))
            return &plan->entries[i];
    return NULL;
}

void mount_plan_protect_python(struct mount_plan *plan, const char *root, glob_t *found)
{
    auto_free char *pattern = xasprintf("%s" SYSTEM_PYTHON_DIRECTORIES, root);
    glob(pattern, GLOB_ONLYDIR, NULL, found);
    for (size_t i = 0; i < found->gl_pathc && plan->count < MOUNT_PLAN_MAX_COMMON; i++)
        mount_plan_append(
            plan,
            (struct mount_entry){ ENTRY_READ_ONLY, found->gl_pathv[i] + strlen(root), NULL, true });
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

bool mount_plan_is_on_root(const struct mount_plan *plan, const char *path)
{
    static const char *const own[] = { "/dev", "/proc", "/run", "/sys" };
    for (const struct mount_entry *entry = plan->entries; entry < plan->entries + plan->count;
         entry++)
        if ((entry->kind == ENTRY_VOLUME || entry->kind == ENTRY_TMPFS) &&
            path_is_within(path, entry->path) && !streq(path, entry->path))
            return false;
    return !is_within_any(path, own, ARRAY_LEN(own)) && !starts_with(path, "/usr/");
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

/* dpkg needs the accounts that the host's packages created. Comments, which may name people, and
 * the members of groups are not copied. */
static void add_system_accounts(struct buffer *users, struct buffer *groups)
{
    char strings[16 * KIB];
    FILE *file = fopen("/etc/passwd", "re");
    for (struct passwd user, *found;
         file && fgetpwent_r(file, &user, strings, sizeof strings, &found) == 0;)
        if (user.pw_uid > 0 && user.pw_uid < FIRST_PERSONAL_ID)
            buffer_printf(users, "%s:x:%u:%u::%s:%s\n", user.pw_name, user.pw_uid, user.pw_gid,
                          user.pw_dir, user.pw_shell);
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
    }
    add_system_accounts(&users, &groups);
    buffer_puts(&users, "nobody:x:65534:65534::/nonexistent:/bin/false\n");
    buffer_puts(&groups, "nogroup:x:65534:\n");
    mount_plan_add(plan, ENTRY_FILE, "/etc/passwd", users.data);
    mount_plan_add(plan, ENTRY_FILE, "/etc/group", groups.data);
    /* Once code has added accounts, sudo's wrapper takes the host's newer ones from these. */
    mount_plan_add(plan, ENTRY_FILE, "/var/lib/sandpit/passwd", users.data);
    mount_plan_add(plan, ENTRY_FILE, "/var/lib/sandpit/group", groups.data);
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
    for (size_t i = 0; i < ARRAY_LEN(usual_directories); i++)
        mount_plan_add_optional(plan, ENTRY_DIRECTORY, usual_directories[i], NULL);

    for (size_t i = 0; i < ARRAY_LEN(settings_from_host); i++)
        add_from_host(plan, settings_from_host[i], true);
}
