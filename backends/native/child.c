/* Turns a freshly cloned process into the guest agent, by running the steps at the end of this
 * file. launch.c has the server's side. The order matters:
 *
 * 1. Close inherited descriptors before anything can block.
 * 2. Clone the host's mounts while the process still has the server's ids, because the shifted
 *    ids may be unable to walk the server's paths.
 * 3. Switch to the mapped ids, so that what is created next belongs to the guest.
 * 4. Build the root, apply the guards, and pivot into it. The host's root is then unreachable.
 * 5. Harden: leave the terminal, drop capabilities and set no_new_privs, apply Landlock, and
 *    install seccomp. Landlock and seccomp both rely on no_new_privs, and seccomp forbids the
 *    earlier steps, so it is last.
 * 6. Exec the guest agent from its memfd.
 *
 * The first failure is reported to the server and ends the process, so the guest agent never
 * runs in a partly built sandbox. */
#include "backends/native/child.h"

#include <linux/capability.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "backends/native/doctor/launch_errors.h"
#include "backends/native/rootfs/guards.h"
#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/rootfs.h"
#include "base/memory.h"
#include "os/confine.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* The guest agent needs these to kill and tag any guest user's processes, to measure and save
 * files of any mode, to see where a process connects, and to serve DNS. Code never has
 * all of them, which also stops it from changing the guest agent's priority. */
#define AGENT_CAPABILITIES                                               \
    (CAPABILITY_BIT(CAP_KILL) | CAPABILITY_BIT(CAP_SYS_RESOURCE) |       \
     CAPABILITY_BIT(CAP_DAC_OVERRIDE) | CAPABILITY_BIT(CAP_SYS_PTRACE) | \
     CAPABILITY_BIT(CAP_NET_BIND_SERVICE))

/* What package managers and daemons need from a guest root. These apply only to the sandbox's ids.
 */
#define GUEST_ROOT_CAPABILITIES                                                                  \
    (CAPABILITY_BIT(CAP_CHOWN) | CAPABILITY_BIT(CAP_DAC_OVERRIDE) | CAPABILITY_BIT(CAP_FOWNER) | \
     CAPABILITY_BIT(CAP_FSETID) | CAPABILITY_BIT(CAP_KILL) | CAPABILITY_BIT(CAP_SETUID) |        \
     CAPABILITY_BIT(CAP_SETGID) | CAPABILITY_BIT(CAP_NET_BIND_SERVICE))

struct child {
    struct child_plan *plan;
    struct rootfs rootfs;
    int report;
};

static int move_to(int *fd, int place, bool for_agent)
{
    if (dup3(*fd, place, for_agent ? 0 : O_CLOEXEC) < 0)
        return -1;
    *fd = place;
    return 0;
}

/* Moves the needed descriptors to their fixed numbers, and closes the rest. This must come
 * first: the child has inherited every other sandbox's stream, and the server's end of its own. */
static int arrange_descriptors(struct child *child)
{
    struct child_plan *plan = child->plan;
    int stream = plan->stream, agent = plan->host->agent;
    int files = agent, diag = agent; /* placeholders, which later steps replace */
    int *kept[FIRST_UNUSED_FD] = { [STREAM_FD] = &stream, &files, &child->report, &agent, &diag };
    for (size_t i = 0; i < plan->inherited.count; i++)
        kept[FIRST_INHERITED_FD + i] = &plan->inherited.fds[i];
    for (size_t i = 0; i < plan->binds.count; i++)
        kept[FIRST_BIND_FD + i] = plan->binds.trees[i] < 0 ? NULL : &plan->binds.trees[i];

    /* Move them all above the target range first, because one may occupy another's number. */
    for (int fd = STREAM_FD; fd < FIRST_UNUSED_FD; fd++) {
        int moved = kept[fd] ? fcntl(*kept[fd], F_DUPFD_CLOEXEC, FIRST_UNUSED_FD) : 0;
        if (moved < 0)
            return -1;
        if (kept[fd])
            *kept[fd] = moved;
    }
    if (close_range(STREAM_FD, FIRST_UNUSED_FD - 1, 0) < 0)
        return -1;
    for (int fd = STREAM_FD; fd < FIRST_UNUSED_FD; fd++) {
        bool is_inherited = fd >= FIRST_INHERITED_FD && fd < FIRST_BIND_FD;
        bool for_agent =
            fd == STREAM_FD || (is_inherited && plan->inherited.options[fd - FIRST_INHERITED_FD]);
        if (kept[fd] && move_to(kept[fd], fd, for_agent) < 0)
            return -1;
    }
    return close_range(FIRST_UNUSED_FD, ~0U, 0);
}

static int await_server(struct child *child)
{
    char go;
    if (read(STREAM_FD, &go, 1) == 1)
        return 0;
    errno = EPIPE;
    return -1;
}

static int clone_host_mounts(struct child *child)
{
    return rootfs_clone_host_mounts(&child->rootfs);
}

static int clone_volumes(struct child *child)
{
    return rootfs_clone_volumes(&child->rootfs) < 0
               ? -1
               : move_to(&child->rootfs.own_files, FILES_FD, true);
}

static int take_ids(struct child *child)
{
    return child->plan->host->shifted ? idmap_become_guest_root() : 0;
}

static int build_root(struct child *child)
{
    return rootfs_build(&child->rootfs);
}

static int protect_mounts(struct child *child)
{
    return guards_apply(&child->plan->binds.guards);
}

static int enter_root(struct child *child)
{
    return rootfs_enter(&child->rootfs);
}

static int raise_loopback(struct child *child)
{
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return -1;
    /* sudo gives no capability where there is one id. This fails if /proc/sys is read-only. */
    write_setting("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    return sethostname(GUEST_HOSTNAME, strlen(GUEST_HOSTNAME));
}

static int leave_terminal(struct child *child)
{
    auto_fd int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (dup2(null, fd) < 0)
            return -1;

    confine_disable_core_dumps();
    return setsid() < 0 ? -1 : 0;
}

/* If the kernel lacks sock_diag, the guest agent gets /dev/null instead, and reports that. */
static int open_socket_diag(struct child *child)
{
    if (!child->plan->agent_guards_sockets)
        return 0;
    auto_fd int diag = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    return dup2(diag < 0 ? STDIN_FILENO : diag, SOCKET_DIAG_FD) < 0 ? -1 : 0;
}

static int pin_to_cpus(struct child *child)
{
    const struct resources *resources = child->plan->resources;
    return resources->is_pinned ? sched_setaffinity(0, sizeof resources->cpus, &resources->cpus)
                                : 0;
}

/* The guest agent's capabilities survive exec as ambient ones. They are left out of the bounding
 * set, so that its children cannot have them. */
static int drop_capabilities(struct child *child)
{
    bool has_root = child->plan->host->shifted || child->plan->has_subids;
    return confine_drop_capabilities((struct capability_limits){
        .kept = AGENT_CAPABILITIES | (child->plan->has_subids ? GUEST_ROOT_CAPABILITIES : 0),
        .bounding = has_root ? GUEST_ROOT_CAPABILITIES : 0,
        .before_exec = true,
    });
}

/* Defence in depth, in case a mount is wrong: nothing outside the new root can be opened by any
 * route. Below a read-only root, only the sandbox's own directories and writable mounts can be
 * changed. A right extends to everything below its directory, so a writable root rules that out. */
static int apply_landlock(struct child *child)
{
    const struct mount_plan *mount_plan = &child->plan->resources->mount_plan;
    const struct bind_mounts *binds = &child->plan->binds;
    int version = child->plan->host->landlock;
    if (!version)
        return 0;

    auto_fd int ruleset = landlock_begin(version);
    if (landlock_allow_opened(ruleset, version, FILES_FD, LANDLOCK_ALL) < 0)
        return -1;
    if (child->plan->root_lower)
        return landlock_allow(ruleset, version, "/", LANDLOCK_ALL) < 0 ? -1
                                                                       : landlock_enforce(ruleset);

    bool failed = landlock_allow(ruleset, version, "/", LANDLOCK_READ) < 0 ||
                  landlock_allow(ruleset, version, "/dev", LANDLOCK_WRITE_FILES) < 0 ||
                  landlock_allow(ruleset, version, "/proc", LANDLOCK_WRITE_FILES) < 0;
    for (const struct mount_entry *entry = mount_plan->entries;
         !failed && entry < mount_plan->entries + mount_plan->count; entry++)
        failed = (entry->kind == ENTRY_VOLUME || entry->kind == ENTRY_TMPFS) &&
                 landlock_allow(ruleset, version, entry->path, LANDLOCK_ALL) < 0 &&
                 !entry->optional;
    for (size_t i = 0; !failed && i < binds->count; i++)
        failed = binds->mounts[i].writable &&
                 landlock_allow(ruleset, version, binds->mounts[i].path, LANDLOCK_ALL) < 0;
    return failed ? -1 : landlock_enforce(ruleset);
}

static int install_seccomp(struct child *child)
{
    for (const struct embedded *const *filter = child->plan->filters; *filter; filter++)
        if (seccomp_install(*filter) < 0)
            return -1;
    return 0;
}

static int exec_agent(struct child *child)
{
    const struct child_plan *plan = child->plan;
    const void *environment =
        plan->image_rootfs ? (void *)plan->image_rootfs->environment : plan->host->environment;
    return (int)syscall(SYS_execveat, AGENT_FD, "", plan->agent_argv, environment, AT_EMPTY_PATH);
}

static const struct step {
    const char *name;
    int (*run)(struct child *child); /* 0, or -1 with errno */
} steps[] = {
    { "close inherited descriptors", arrange_descriptors },
    { "wait for the server", await_server },
    { "copy the host's mounts", clone_host_mounts },
    { "bring up loopback", raise_loopback },
    { "mount the sandbox's directories", clone_volumes },
    { "switch to the mapped ids", take_ids },
    { "build the root", build_root },
    { "protect the git repositories and FIFOs in its mounts", protect_mounts },
    { "leave the host's root", enter_root },
    { "leave the server's terminal", leave_terminal },
    { "open a sock_diag socket", open_socket_diag },
    { "set the CPU affinity", pin_to_cpus },
    { "drop capabilities", drop_capabilities },
    { "apply Landlock", apply_landlock },
    { "install seccomp", install_seccomp }, /* last: it forbids the steps above */
    { "start the guest agent", exec_agent },
};

_Noreturn void child_run(struct child_plan *plan)
{
    struct child child = { .plan = plan,
                           .rootfs = { .mount_plan = &plan->resources->mount_plan,
                                       .spec = plan->spec,
                                       .binds = &plan->binds,
                                       .inherited = &plan->inherited,
                                       .lower = plan->root_lower,
                                       .mapped_lower = plan->image_rootfs && plan->host->shifted },
                           .report = plan->report };
    const struct step *step = steps;
    while (step->run(&child) == 0)
        step++;

    struct child_failure failure = { step->name, child.rootfs.current_path, errno };
    write_all(child.report, &failure, sizeof failure);
    _exit(127);
}
