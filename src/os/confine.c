#include "os/confine.h"

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "os/fd.h"

/* These definitions are missing from the oldest kernel headers that we support. */
struct ruleset {
    uint64_t files, network, scopes;
};
#define FILE_RIGHTS_OF_VERSION_2 ((1U << 14) - 1)
#define RIGHT_TO_TRUNCATE (1U << 14) /* from version 3 */
#define RIGHT_TO_RESOLVE_SOCKETS (1U << 16)
#define SCOPE_SOCKETS_AND_SIGNALS 3U /* from version 6 */

/* A limit of exactly 1 also stops the kernel from piping a dump to the host's handler. */
void confine_disable_core_dumps(void)
{
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) < 0)
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
}

void confine_choose_cpus(cpu_set_t *cpus, unsigned wanted, unsigned offset)
{
    unsigned count = (unsigned)CPU_COUNT(cpus), position = offset % count;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus) && position++ % count >= wanted)
            CPU_CLR(cpu, cpus);
}

static bool has_capability(uint64_t set, unsigned long number)
{
    return set >> number & 1;
}

/* Ambient capabilities survive exec without being in the bounding set. They must be made
 * inheritable first, which is possible only while the bounding set still has them. */
static int make_ambient(uint32_t kept)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[2] = { 0 };
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    sets[0].inheritable = kept;
    if (syscall(SYS_capset, &header, sets) < 0)
        return -1;
    for (unsigned long number = 0; number < 32; number++)
        if (has_capability(kept, number) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0UL, 0UL) < 0)
            return -1;
    return 0;
}

static int keep_only(uint32_t kept)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct before[2] = { 0 }, after[2] = { 0 };
    if (syscall(SYS_capget, &header, before) < 0)
        return -1;
    after[0].effective = after[0].permitted = before[0].permitted & kept;
    return (int)syscall(SYS_capset, &header, after);
}

int confine_drop_capabilities(struct capability_limits limits)
{
    if (limits.before_exec && make_ambient(limits.kept) < 0)
        return -1;
    for (unsigned long number = 0; prctl(PR_CAPBSET_READ, number) >= 0; number++)
        if (!has_capability(limits.bounding, number) && prctl(PR_CAPBSET_DROP, number) < 0)
            return -1;
    /* After the bounding set, because changing that needs CAP_SETPCAP. */
    if (!limits.before_exec && keep_only(limits.kept) < 0)
        return -1;
    return prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
}

int seccomp_install(const struct embedded *filter)
{
    struct sock_fprog program = { (unsigned short)(filter->length / sizeof(struct sock_filter)),
                                  (struct sock_filter *)filter->data };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
}

int landlock_usable_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return version >= 2 ? (int)version : 0;
}

static uint64_t rights_for(int version, enum landlock_access access)
{
    uint64_t truncate = version >= 3 ? RIGHT_TO_TRUNCATE : 0;
    if (access == LANDLOCK_READ)
        return LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE |
               LANDLOCK_ACCESS_FS_READ_DIR;
    return truncate |
           (access == LANDLOCK_ALL ? FILE_RIGHTS_OF_VERSION_2 : LANDLOCK_ACCESS_FS_WRITE_FILE);
}

bool landlock_guards_sockets(int version)
{
    return version >= 9;
}

/* No rule ever grants the right to resolve sockets. Sockets bound inside the domain do not need
 * it. */
int landlock_begin(int version)
{
    struct ruleset handled = { .files = rights_for(version, LANDLOCK_ALL),
                               .scopes = version >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0 };
    if (landlock_guards_sockets(version))
        handled.files |= RIGHT_TO_RESOLVE_SOCKETS;
    return (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
}

int landlock_allow_opened(int ruleset, int version, int directory, enum landlock_access access)
{
    struct landlock_path_beneath_attr rule = { .allowed_access = rights_for(version, access),
                                               .parent_fd = directory };
    return (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int landlock_allow(int ruleset, int version, const char *directory, enum landlock_access access)
{
    auto_fd int fd = open_without_links(directory, O_PATH);
    return fd < 0 ? -1 : landlock_allow_opened(ruleset, version, fd, access);
}

int landlock_enforce(int ruleset)
{
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}
