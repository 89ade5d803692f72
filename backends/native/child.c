#include "backends/native/child.h"

#include <linux/capability.h>
#include <net/if.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "backends/native/root.h"
#include "base/confine.h"
#include "base/fd.h"
#include "base/memory.h"

/* All that the child keeps open. */
enum {
    STREAM_FD = 3,
    REPORT_FD,
    AGENT_FD,
    FIRST_SHARED_FD,
    FIRST_STRAY_FD = FIRST_SHARED_FD + MAX_SHARED,
};

#define BIT(capability) (1U << (capability))

/* To end and to tag processes of any guest user. That code lacks them also keeps it from changing
 * the agent's priority. */
#define AGENT_CAPABILITIES (BIT(CAP_KILL) | BIT(CAP_SYS_RESOURCE))

/* What package tools need of a guest root. They hold only over the shifted ids. */
#define GUEST_ROOT_CAPABILITIES \
    (BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_SETUID) | BIT(CAP_SETGID))

struct child {
    const struct child_plan *plan;
    struct root root;
    int report;
};

/* First of all: the child holds every other sandbox's stream, and the far end of its own. */
static int close_strays(struct child *child)
{
    struct shared *shared = child->plan->shared;
    int kept[FIRST_STRAY_FD] = { [STREAM_FD] = child->plan->stream,
                                 child->report,
                                 child->plan->host->agent };
    for (size_t i = 0; i < MAX_SHARED; i++)
        kept[FIRST_SHARED_FD + i] = i < shared->count ? shared->trees[i] : -1;

    /* Out of the way first: one may sit where another is to go. */
    for (int fd = STREAM_FD; fd < FIRST_STRAY_FD; fd++)
        if (kept[fd] >= 0 && (kept[fd] = fcntl(kept[fd], F_DUPFD_CLOEXEC, FIRST_STRAY_FD)) < 0)
            return -1;
    child->report = kept[REPORT_FD];
    if (close_range(STREAM_FD, FIRST_STRAY_FD - 1, 0) < 0)
        return -1;
    for (int fd = STREAM_FD; fd < FIRST_STRAY_FD; fd++)
        if (kept[fd] >= 0 && dup3(kept[fd], fd, fd == STREAM_FD ? 0 : O_CLOEXEC) < 0)
            return -1;
    child->report = REPORT_FD;
    for (size_t i = 0; i < shared->count; i++)
        shared->trees[i] = shared->trees[i] < 0 ? -1 : FIRST_SHARED_FD + (int)i;
    return close_range(FIRST_STRAY_FD, ~0U, 0);
}

static int gather_mounts(struct child *child)
{
    return root_gather(&child->root);
}

/* By system call: the library's versions would signal threads that were not cloned. */
static int take_ids(struct child *child)
{
    char mapped;
    errno = EPIPE;
    if (read(STREAM_FD, &mapped, 1) != 1)
        return -1;
    if (!child->plan->host->shifted)
        return 0;
    if (syscall(SYS_setgroups, 0, NULL) < 0 || syscall(SYS_setresgid, 0, 0, 0) < 0)
        return -1;
    return (int)syscall(SYS_setresuid, 0, 0, 0);
}

static int build_root(struct child *child)
{
    return root_build(&child->root);
}

static int enter_root(struct child *child)
{
    return root_enter(&child->root);
}

static int raise_loopback(struct child *child)
{
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return -1;
    return sethostname(GUEST_HOSTNAME, strlen(GUEST_HOSTNAME));
}

static int leave_terminal(struct child *child)
{
    auto_fd int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (dup2(null, fd) < 0)
            return -1;

    /* Exactly 1 also keeps a crash from starting the host's core-dump handler. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) < 0)
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    return setsid() < 0 ? -1 : 0;
}

/* The agent's capabilities pass exec as ambient ones. They are not in the bounding set, which is
 * all that its children can ever have. */
static int trim_capabilities(struct child *child)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[2] = { 0 };
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    sets[0].inheritable = AGENT_CAPABILITIES;
    if (syscall(SYS_capset, &header, sets) < 0)
        return -1;

    uint64_t for_guests = child->plan->host->shifted ? GUEST_ROOT_CAPABILITIES : 0;
    for (unsigned long number = 0; prctl(PR_CAPBSET_READ, number) >= 0; number++) {
        if ((uint64_t)AGENT_CAPABILITIES >> number & 1 &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0UL, 0UL) < 0)
            return -1;
        if (!(for_guests >> number & 1) && prctl(PR_CAPBSET_DROP, number) < 0)
            return -1;
    }
    return prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
}

/* A second wall behind the mounts: nothing outside the new root can be opened, whatever leads
 * there, and only the sandbox's own folders can be changed. */
static int apply_landlock(struct child *child)
{
    const struct layout *layout = &child->plan->host->layout;
    const struct shared *shared = child->plan->shared;
    int version = child->plan->host->landlock;
    if (!version)
        return 0;

    auto_fd int ruleset = landlock_begin(version);
    bool failed = landlock_allow(ruleset, version, "/", LANDLOCK_READ) < 0 ||
                  landlock_allow(ruleset, version, "/dev", LANDLOCK_WRITE_FILES) < 0 ||
                  landlock_allow(ruleset, version, "/proc", LANDLOCK_WRITE_FILES) < 0;
    for (const struct entry *entry = layout->entries;
         !failed && entry < layout->entries + layout->count; entry++)
        failed = (entry->kind == ENTRY_KEPT || entry->kind == ENTRY_TMPFS) &&
                 landlock_allow(ruleset, version, entry->path, LANDLOCK_ALL) < 0;
    for (size_t i = 0; !failed && i < shared->count; i++)
        failed = shared->mounts[i].writable &&
                 landlock_allow(ruleset, version, shared->mounts[i].path, LANDLOCK_ALL) < 0;
    return failed ? -1 : landlock_enforce(ruleset);
}

static int install_seccomp(struct child *child)
{
    const struct child_plan *plan = child->plan;
    if (seccomp_install(plan->allow_filter) < 0 || seccomp_install(plan->deny_filter) < 0)
        return -1;
    return plan->shared->any_writable ? seccomp_install(plan->setid_filter) : 0;
}

static int exec_agent(struct child *child)
{
    const struct host *host = child->plan->host;
    return (int)syscall(SYS_execveat, AGENT_FD, "", host->agent_argv, host->environment,
                        AT_EMPTY_PATH);
}

static const struct step {
    const char *name;
    int (*run)(struct child *child); /* 0, or -1 with errno */
} steps[] = {
    { "close stray descriptors", close_strays },
    { "copy the host's mounts", gather_mounts },
    { "take the mapped ids", take_ids },
    { "build the root", build_root },
    { "leave the host's root", enter_root },
    { "bring up loopback", raise_loopback },
    { "leave the server's terminal", leave_terminal },
    { "trim capabilities", trim_capabilities },
    { "apply Landlock", apply_landlock },
    { "install seccomp", install_seccomp }, /* late: it forbids the steps above */
    { "start the agent", exec_agent },
};

_Noreturn void child_run(const struct child_plan *plan)
{
    struct child child = {
        .plan = plan,
        .root = { .layout = &plan->host->layout, .files = plan->files, .shared = plan->shared },
        .report = plan->report
    };
    const struct step *step = steps;
    while (step->run(&child) == 0)
        step++;

    struct child_failure failure = { step->name, child.root.at, errno };
    write_all(child.report, &failure, sizeof failure);
    _exit(127);
}
