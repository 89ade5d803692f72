#include "backends/native/child.h"

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "backends/native/landlock.h"
#include "backends/native/root.h"
#include "base/embedded.h"
#include "base/fd.h"
#include "base/memory.h"

/* All that the child keeps open. */
enum {
    STREAM_FD = 3,
    REPORT_FD,
    AGENT_FD,
    FIRST_STRAY_FD,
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
    int kept[] = { child->plan->stream, child->report, child->plan->host->agent };
    for (size_t i = 0; i < ARRAY_LEN(kept); i++)
        if ((kept[i] = fcntl(kept[i], F_DUPFD_CLOEXEC, FIRST_STRAY_FD)) < 0)
            return -1;
    child->report = kept[1];
    if (dup3(kept[0], STREAM_FD, 0) < 0 || dup3(kept[1], REPORT_FD, O_CLOEXEC) < 0 ||
        dup3(kept[2], AGENT_FD, O_CLOEXEC) < 0)
        return -1;
    child->report = REPORT_FD;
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

static int apply_landlock(struct child *child)
{
    const struct host *host = child->plan->host;
    return host->landlock ? landlock_confine(host->landlock, &host->layout) : 0;
}

static int load_filter(const struct embedded *filter)
{
    struct sock_fprog program = { (unsigned short)(filter->length / sizeof(struct sock_filter)),
                                  (struct sock_filter *)filter->data };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
}

/* Where both refuse a call, the errno is that of the filter loaded last. */
static int install_seccomp(struct child *child)
{
    return load_filter(child->plan->allow_filter) < 0 ? -1 : load_filter(child->plan->deny_filter);
}

static int exec_agent(struct child *child)
{
    static char *const argv[] = { "sandpit-agent", "--fd=3", NULL };
    return (int)syscall(SYS_execveat, AGENT_FD, "", argv, child->plan->host->environment,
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
    struct child child = { .plan = plan,
                           .root = { .layout = &plan->host->layout, .files = plan->files },
                           .report = plan->report };
    const struct step *step = steps;
    while (step->run(&child) == 0)
        step++;

    struct child_failure failure = { step->name, child.root.at ? child.root.at->path : NULL,
                                     errno };
    write_all(child.report, &failure, sizeof failure);
    _exit(127);
}
