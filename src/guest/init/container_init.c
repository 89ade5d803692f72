#include "guest/init/container_init.h"

#include <grp.h>
#include <limits.h>
#include <linux/netlink.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <strings.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/privilege.h"
#include "guest/init/isolation_detect.h"
#include "guest/init/unshare.h"
#include "guest/net/own_sockets.h"
#include "guest/net/sockets.h"
#include "guest/snapshot/places.h"
#include "guest/sudo/first_use.h"
#include "guest/system/system.h"
#include "image/rootfs_prepare.h"
#include "os/confine.h"
#include "os/fd.h"
#include "wire/protocol.h"

struct init {
    const json_t *config;
    json_t *boot_report;
    unsigned uid, gid;
};

static bool is_in_sandbox_directory(const char *path)
{
    static const char *const directories[] = { GUEST_WORKSPACE, GUEST_HOME, "/tmp" };
    for (size_t i = 0; i < ARRAY_LEN(directories); i++)
        if (path_is_within(path, directories[i]) && !streq(path, directories[i]))
            return true;
    return false;
}

/* Checks that the mount for `path` is at `path`. An engine follows symlinks in a mount's target,
 * and user code or an image may have planted one. The host directory could then appear in /etc, or
 * without the mounts that protect its .git. A mount that was diverted to an ancestor of `path`
 * hides the symlink, so mounts on ancestors are counted too. */
static bool is_mounted_at(const char *path)
{
    char strings[3 * PATH_MAX];
    size_t at = 0, above = 0;
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    for (struct mntent mount; getmntent_r(table, &mount, strings, sizeof strings);)
        if (streq(mount.mnt_dir, path))
            at++;
        else if (!streq(mount.mnt_dir, "/") && path_is_within(path, mount.mnt_dir))
            above++;
    endmntent(table);
    auto_free char *resolved = realpath(path, NULL);
    return at == 1 && above == is_in_sandbox_directory(path) && streq(resolved ?: "", path);
}

static int check_mounts(struct init *init)
{
    const json_t *paths = json_object_get(init->config, "mounts");
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!is_mounted_at(json_string_value(json_array_get(paths, i)))) {
            json_object_set(init->boot_report, "misplaced", json_array_get(paths, i));
            return -1;
        }
    return 0;
}

/* An engine may pass on the host's proxy variables, which can hold a password, and a provider may
 * pass on its tokens. */
static bool is_unwanted(const char *name)
{
    static const char *const providers[] = { "E2B_", "MODAL_", "VERCEL_", "SUDO_" };
    for (size_t i = 0; guest.made_own_namespaces && i < ARRAY_LEN(providers); i++)
        if (starts_with(name, providers[i]))
            return true;
    return strcasecmp(strrchr(name, '_') ?: "", "_proxy") == 0;
}

static void scrub_environment(void)
{
    for (char **entry = environ; *entry;) {
        auto_free char *name = xstrndup(*entry, strcspn(*entry, "="));
        char *text = *entry;
        if (!is_unwanted(name) || !strchr(text, '=')) {
            entry++;
            continue;
        }
        unsetenv(name);
        explicit_bzero(text, strlen(text)); /* gVisor shows /proc/1/environ to all */
    }
}

/* Adds accounts, host names and environment variables to an arbitrary image, skipping whatever
 * cannot be added. */
static void prepare_system(unsigned uid, unsigned gid)
{
    auto_fd int root = open("/", O_PATH | O_CLOEXEC);
    rootfs_prepare_image(root, uid, gid);
    scrub_environment();
    setenv("HOME", GUEST_HOME, 1);
    setenv("USER", "sandpit", 1);
    setenv("LOGNAME", "sandpit", 1);
    setenv("SHELL", "/bin/bash", 1);
}

/* Runs as root on an image that may be hostile, with host directories mounted, so it follows no
 * symlink. */
static int make_user_directory(int dir, const char *name, mode_t mode, unsigned uid, unsigned gid)
{
    mkdirat(dir, name, mode);
    auto_fd int directory = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return directory < 0 || fchown(directory, uid, gid) < 0 ? -1 : fchmod(directory, mode);
}

/* Gives the sandbox's directories to its user. Returns `files`, opened, or -1 with errno. */
static int prepare_directories(const char *files, unsigned uid, unsigned gid)
{
    auto_fd int dir = open(files, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    auto_free char *parent = path_parent(files); /* mode 0700 keeps user code out of `files` */
    if (dir < 0 || chmod(parent, 0700) < 0 || make_user_directory(dir, ".", 0755, uid, gid) < 0 ||
        make_user_directory(AT_FDCWD, "/run", 0755, uid, gid) < 0)
        return -1;
    for (const char *const *name = sandbox_directories; *name; name++)
        if (make_user_directory(dir, *name, streq(*name, "tmp") ? 01777 : 0755, uid, gid) < 0)
            return -1;
    return take_fd(&dir);
}

static void make_system_writable(void)
{
    system_make_writable(sudo_on_prepared);
}

static int prepare_rootfs(struct init *init)
{
    guest.is_in_image = true;
    sudo_set_preparation(make_system_writable);
    prepare_system(init->uid, init->gid);
    guest.files =
        prepare_directories(json_get_string(init->config, "files", ""), init->uid, init->gid);
    system_init();
    return guest.files;
}

static int seal_root(struct init *init)
{
    return guest.made_own_namespaces ? unshare_seal_root() : 0;
}

static int find_limits(struct init *init)
{
    guest.limits.memory = json_get_count(init->config, "memory", 0);
    if (guest.oom_count < 0) /* otherwise vm_init has created the cgroups */
        isolation_find_cgroups(guest.limits.memory, json_get_count(init->config, "pids", 0));
    json_set_flag(init->boot_report, "memory_cgroup", guest.oom_count >= 0);
    json_set_flag(init->boot_report, "pids_cgroup", guest.pids_count >= 0);
    confine_disable_core_dumps();
    return 0;
}

/* Programs size their thread pools by the CPU affinity, so restrict it. The CPUs are chosen at
 * random to spread sandboxes across the host. */
static int restrict_cpus(struct init *init)
{
    cpu_set_t all;
    unsigned position, wanted = (unsigned)(json_get_number(init->config, "cpus", 0) + 0.999);
    if (sched_getaffinity(0, sizeof all, &all) < 0 || getrandom(&position, sizeof position, 0) < 0)
        return -1;
    unsigned count = (unsigned)CPU_COUNT(&all);
    json_set_count(init->boot_report, "cpus", count);
    if (wanted == 0 || wanted >= count)
        return 0;
    confine_choose_cpus(&all, wanted, position);
    return sched_setaffinity(0, sizeof all, &all);
}

static int drop_root(struct init *init)
{
    if (prctl(PR_SET_KEEPCAPS, 1UL) < 0 || setgroups(0, NULL) < 0 || setgid(init->gid) < 0 ||
        setuid(init->uid) < 0)
        return -1;
    return privilege_raise_all();
}

static int write_proc_self(const char *name, const char *text)
{
    auto_free char *path = xasprintf("/proc/self/%s", name);
    return write_setting(path, text);
}

/* Starts a child that waits for a byte from `*go`, and then maps every id of this process's new
 * user namespace. Only a process outside may map more than its own id. */
static pid_t start_id_mapper(int *go)
{
    int ends[2];
    pid_t parent = getpid(), child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        return -1;
    close(ends[child == 0]);
    if (child == 0)
        _exit(read(ends[0], &(char){ 0 }, 1) != 1 || unshare_map_ids(parent) < 0);
    *go = ends[1];
    return child;
}

/* With only these, the system's files have no owner that the guest agent could change. */
static int map_own_ids(const struct init *init)
{
    auto_free char *uids = xasprintf("%u %u 1", init->uid, init->uid);
    auto_free char *gids = xasprintf("%u %u 1", init->gid, init->gid);
    write_proc_self("setgroups", "deny"); /* gVisor lacks this file */
    return write_proc_self("uid_map", uids) < 0 ? -1 : write_proc_self("gid_map", gids);
}

/* The runtime may forbid new namespaces. The boot report then says that there is a network. */
static int leave_network(struct init *init)
{
    if (!isolation_has_network())
        return 0;
    int go = -1, status = -1;
    pid_t mapper = start_id_mapper(&go);
    bool has_left = unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0;
    prctl(PR_SET_DUMPABLE, 1UL); /* otherwise root owns the files in /proc/self */
    if (has_left)
        write_all(go, "", 1);
    closep(&go);
    if (mapper > 0)
        waitpid(mapper, &status, 0);
    if (!has_left)
        return 0;
    return status != 0 && map_own_ids(init) < 0 ? -1 : sockets_bring_up_loopback();
}

static int trim_capabilities(struct init *init)
{
    json_set_flag(init->boot_report, "has_network", isolation_has_network());
    return privilege_trim() < 0 ? -1 : prctl(PR_SET_DUMPABLE, 0UL);
}

/* Only a plain container needs this: a runtime with its own kernel cannot connect to the host's
 * sockets. */
static int guard_sockets(struct init *init)
{
    if (json_array_size(json_object_get(init->config, "mounts")) == 0 ||
        !streq(json_get_string(init->boot_report, "isolation", ""), "container"))
        return 0;
    int version = landlock_usable_version();
    if (!landlock_guards_sockets(version)) {
        own_sockets_ask_for_guard(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
        return 0;
    }
    auto_fd int ruleset = landlock_begin(version);
    return landlock_allow(ruleset, version, "/", LANDLOCK_ALL) < 0 ? -1 : landlock_enforce(ruleset);
}

static int install_seccomp(struct init *init)
{
    const json_t *filters = json_object_get(init->config, "filters");
    for (size_t i = 0; i < json_array_size(filters); i++)
        if (seccomp_install(embedded_get(json_string_value(json_array_get(filters, i)))) < 0)
            return -1;
    return 0;
}

static const struct step {
    const char *name; /* completes "cannot" */
    int (*run)(struct init *init);
} steps[] = {
    { "verify its mounts", check_mounts }, /* first: the next step writes as root */
    { "create its directories", prepare_rootfs },
    { "make the root read-only", seal_root },
    { "find its limits", find_limits },
    { "set its CPU affinity", restrict_cpus },
    { "become an ordinary user", drop_root },
    { "create a network namespace", leave_network },
    { "drop its capabilities", trim_capabilities },
    { "guard the host's sockets", guard_sockets },
    { "install seccomp", install_seccomp }, /* last: it forbids the steps above */
};

void container_init(const json_t *config, struct buffer *line)
{
    json_auto_t *boot_report = json_pack("{s:s}", "isolation", isolation_detect());
    json_set_flag(boot_report, "has_gpu",
                  access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0);
    struct init init = { config, boot_report, (unsigned)json_get_count(config, "uid", 0),
                         (unsigned)json_get_count(config, "gid", 0) };
    const struct step *step = steps;
    while (step < steps + ARRAY_LEN(steps) && step->run(&init) >= 0)
        step++;
    if (step < steps + ARRAY_LEN(steps))
        json_object_set_new(boot_report, "error", json_sprintf("cannot %s: %m", step->name));

    json_append_dump(line, boot_report);
    buffer_puts(line, "\n");
    if (json_object_get(boot_report, "error")) {
        /* On a whole machine, the reader of stdout may expect reliable text and drop this line. */
        write_all(guest.made_own_namespaces ? STDERR_FILENO : STDOUT_FILENO, line->data,
                  line->length);
        _exit(1);
    }
    auto_fd int null = open("/dev/null", O_WRONLY | O_CLOEXEC); /* children inherit stderr */
    dup2(null, STDERR_FILENO);
}
