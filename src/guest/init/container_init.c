#include "guest/init/container_init.h"

#include <grp.h>
#include <linux/netlink.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/privilege.h"
#include "guest/init/isolation_detect.h"
#include "guest/init/mount_check.h"
#include "guest/init/rootfs_prepare.h"
#include "guest/init/unshare.h"
#include "guest/net/own_sockets.h"
#include "os/confine.h"
#include "os/fd.h"

struct settling {
    const json_t *terms;
    json_t *greeting;
    unsigned uid, gid;
};

static int check_mounts(struct settling *settling)
{
    const json_t *paths = json_object_get(settling->terms, "mounts");
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!placement_is_right(json_string_value(json_array_get(paths, i)))) {
            json_object_set(settling->greeting, "misplaced", json_array_get(paths, i));
            return -1;
        }
    return 0;
}

static int furnish(struct settling *settling)
{
    guest.is_in_image = true;
    rootfs_prepare_system(settling->uid, settling->gid);
    guest.files = rootfs_prepare_directories(json_get_string(settling->terms, "files", ""),
                                             settling->uid, settling->gid);
    return guest.files;
}

static int seal_root(struct settling *settling)
{
    return guest.is_lodger ? lodge_seal_root() : 0;
}

static int find_limits(struct settling *settling)
{
    guest.limits.memory = json_get_count(settling->terms, "memory", 0);
    if (guest.oom_count < 0) /* otherwise vm_init has created the cgroups */
        walls_find_groups(guest.limits.memory, json_get_count(settling->terms, "pids", 0));
    json_set_flag(settling->greeting, "memory_cgroup", guest.oom_count >= 0);
    json_set_flag(settling->greeting, "pids_cgroup", guest.pids_count >= 0);
    /* A limit of exactly 1 also keeps a crash from starting the host's core-dump handler. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) < 0)
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
    return 0;
}

/* Programs size their thread pools by the CPU affinity, so restrict it. The CPUs are chosen at
 * random to spread sandboxes across the host. */
static int keep_to_processors(struct settling *settling)
{
    cpu_set_t all;
    unsigned place, wanted = (unsigned)(json_get_number(settling->terms, "cpus", 0) + 0.999);
    if (sched_getaffinity(0, sizeof all, &all) < 0 || getrandom(&place, sizeof place, 0) < 0)
        return -1;
    unsigned count = (unsigned)CPU_COUNT(&all);
    json_set_count(settling->greeting, "cpus", count);
    if (wanted == 0 || wanted >= count)
        return 0;
    place %= count;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &all) && place++ % count >= wanted)
            CPU_CLR(cpu, &all);
    return sched_setaffinity(0, sizeof all, &all);
}

static int take_ids(struct settling *settling)
{
    if (prctl(PR_SET_KEEPCAPS, 1UL) < 0 || setgroups(0, NULL) < 0 || setgid(settling->gid) < 0 ||
        setuid(settling->uid) < 0)
        return -1;
    return privilege_raise_all();
}

static int write_own(const char *name, const char *text)
{
    auto_free char *path = xasprintf("/proc/self/%s", name);
    return write_setting(path, text);
}

/* The runtime may forbid new namespaces. The boot report then says that there is a network. */
static int leave_network(struct settling *settling)
{
    if (!walls_have_network() || unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0)
        return 0;
    auto_free char *uids = xasprintf("%u %u 1", settling->uid, settling->uid);
    auto_free char *gids = xasprintf("%u %u 1", settling->gid, settling->gid);
    prctl(PR_SET_DUMPABLE, 1UL);    /* otherwise root owns the files in /proc/self */
    write_own("setgroups", "deny"); /* gVisor lacks this file */
    if (write_own("uid_map", uids) < 0 || write_own("gid_map", gids) < 0)
        return -1;
    return walls_raise_loopback();
}

static int trim_capabilities(struct settling *settling)
{
    json_set_flag(settling->greeting, "has_network", walls_have_network());
    return privilege_trim() < 0 ? -1 : prctl(PR_SET_DUMPABLE, 0UL);
}

/* Only a plain container needs this: a runtime with its own kernel cannot connect to the host's
 * sockets. */
static int guard_sockets(struct settling *settling)
{
    if (json_array_size(json_object_get(settling->terms, "mounts")) == 0 ||
        !streq(json_get_string(settling->greeting, "isolation", ""), "container"))
        return 0;
    int version = landlock_usable_version();
    if (!landlock_guards_sockets(version)) {
        own_sockets_ask_for_guard(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
        return 0;
    }
    auto_fd int ruleset = landlock_begin(version);
    return landlock_allow(ruleset, version, "/", LANDLOCK_ALL) < 0 ? -1 : landlock_enforce(ruleset);
}

static int install_seccomp(struct settling *settling)
{
    const json_t *filters = json_object_get(settling->terms, "filters");
    for (size_t i = 0; i < json_array_size(filters); i++)
        if (seccomp_install(embedded_get(json_string_value(json_array_get(filters, i)))) < 0)
            return -1;
    return 0;
}

static const struct step {
    const char *name; /* completes "cannot" */
    int (*run)(struct settling *settling);
} steps[] = {
    { "find its mounts", check_mounts }, /* first: the next step writes as root */
    { "make its folders", furnish },
    { "make the root read-only", seal_root },
    { "find its limits", find_limits },
    { "keep to its processors", keep_to_processors },
    { "become an ordinary user", take_ids },
    { "leave the network", leave_network },
    { "trim its capabilities", trim_capabilities },
    { "guard the host's sockets", guard_sockets },
    { "install seccomp", install_seccomp }, /* last: it forbids the steps above */
};

void settle(const json_t *terms, struct buffer *line)
{
    json_auto_t *greeting = json_pack("{s:s}", "isolation", walls_isolation());
    json_set_flag(greeting, "has_gpu",
                  access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0);
    struct settling settling = { terms, greeting, (unsigned)json_get_count(terms, "uid", 0),
                                 (unsigned)json_get_count(terms, "gid", 0) };
    const struct step *step = steps;
    while (step < steps + ARRAY_LEN(steps) && step->run(&settling) >= 0)
        step++;
    if (step < steps + ARRAY_LEN(steps))
        json_object_set_new(greeting, "error", json_sprintf("cannot %s: %m", step->name));

    json_append_dump(line, greeting);
    buffer_puts(line, "\n");
    if (json_object_get(greeting, "error")) { /* without a courier, a lodger's would be lost */
        write_all(guest.is_lodger ? STDERR_FILENO : STDOUT_FILENO, line->data, line->length);
        _exit(1);
    }
    auto_fd int null = open("/dev/null", O_WRONLY | O_CLOEXEC); /* children inherit stderr */
    dup2(null, STDERR_FILENO);
}
