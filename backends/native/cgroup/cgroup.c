#include "backends/native/cgroup/cgroup.h"

#include <inttypes.h>
#include <sys/file.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define NAME_PREFIX "sandpit-"
#define CPU_PERIOD_US 100000
#define ATTEMPTS 3

/* What each version calls a thing; the first, then the second. A thread enters `tasks` without the
 * wait for every CPU that moving a whole process costs. */
static const char *const entrances[2] = { "tasks", "cgroup.procs" };
static const struct {
    const char *option, *files[2];
    int flags;
} controls[CONTROLLERS] = {
    [CONTROLLER_MEMORY] = { "--oom-count", { "memory.oom_control", "memory.events" }, O_RDONLY },
    [CONTROLLER_PIDS] = { "--pids-count", { "pids.events", "pids.events" }, O_RDONLY },
    [CONTROLLER_FREEZER] = { "--freezer", { "freezer.state", "cgroup.freeze" }, O_WRONLY },
};

static int open_in(const char *group, const char *name, int flags)
{
    auto_free char *path = xasprintf("%s/%s", group, name);
    return open(path, flags | O_CLOEXEC);
}

/* The lock goes to the agent with the descriptor, and so tells a living group from a stray. */
static int open_locked(const char *group, bool unified)
{
    auto_fd int fd = open_in(group, entrances[unified], O_WRONLY);
    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -1 : take_fd(&fd);
}

static int write_number(const char *group, const char *name, uint64_t number)
{
    auto_free char *text = xasprintf("%" PRIu64, number);
    return cgroup_write(group, name, text);
}

static int limit_memory(const char *group, bool unified, uint64_t bytes)
{
    if (write_number(group, unified ? "memory.max" : "memory.limit_in_bytes", bytes) < 0)
        return -1;
    int no_swap = unified ? write_number(group, "memory.swap.max", 0)
                          : write_number(group, "memory.memsw.limit_in_bytes", bytes);
    if (no_swap == 0 || errno != ENOENT)
        return no_swap;
    return unified ? 0 : write_number(group, "memory.swappiness", 0); /* swap is not counted */
}

static int limit_cpus(const char *group, bool unified, double cpus)
{
    uint64_t quota = (uint64_t)(cpus * CPU_PERIOD_US);
    if (quota == 0)
        return 0;
    int result = write_number(group, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    return result < 0 && errno == EINVAL && !unified ? 0 : result; /* the server's own is lower */
}

static int apply(enum controller controller, const char *group, bool unified,
                 const struct limits *limits)
{
    if (controller == CONTROLLER_MEMORY)
        return limit_memory(group, unified, limits->memory_mb * MIB);
    if (controller == CONTROLLER_PIDS)
        return write_number(group, "pids.max", limits->pids);
    return controller == CONTROLLER_CPU ? limit_cpus(group, unified, limits->cpus) : 0;
}

static bool is_first_of_its_hierarchy(const struct groups *groups, size_t controller)
{
    for (size_t i = 0; i < controller; i++)
        if (groups->paths[i] && streq(groups->paths[i], groups->paths[controller]))
            return false;
    return true;
}

/* Version 1 has one only where cpuacct shares the hierarchy. The agent can do without. */
static void hand_cpu_count(const struct groups *groups, const struct hierarchies *hierarchies,
                           struct handover *handover)
{
    enum controller counting = groups->paths[CONTROLLER_CPU] ? CONTROLLER_CPU : CONTROLLER_PIDS;
    const char *file = hierarchies->of[counting].unified ? "cpu.stat" : "cpuacct.usage";
    if (groups->paths[counting])
        handover_add(handover, "--cpu-count", open_in(groups->paths[counting], file, O_RDONLY));
}

static int make_all(struct groups *groups, const struct hierarchies *hierarchies,
                    const struct limits *limits, struct handover *handover)
{
    char name[ID_SIZE];
    id_generate(name, "");
    for (enum controller i = 0; i < CONTROLLERS; i++) {
        bool unified = hierarchies->of[i].unified;
        if (!hierarchies->of[i].parent)
            continue;
        char *group = groups->paths[i] =
            xasprintf("%s/" NAME_PREFIX "%s", hierarchies->of[i].parent, name);
        if (is_first_of_its_hierarchy(groups, i) &&
            (mkdir(group, 0755) < 0 ||
             handover_add(handover, "--join", open_locked(group, unified)) < 0))
            return -1;
        if (apply(i, group, unified, limits) < 0 ||
            (controls[i].option &&
             handover_add(handover, controls[i].option,
                          open_in(group, controls[i].files[unified], controls[i].flags)) < 0))
            return -1;
    }
    hand_cpu_count(groups, hierarchies, handover);
    return 0;
}

int groups_make(struct groups *groups, const struct hierarchies *hierarchies,
                const struct limits *limits, struct handover *handover, struct error *err)
{
    /* Another server may take a group for a stray in the moment before it is locked. */
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (make_all(groups, hierarchies, limits, handover) == 0)
            return 0;
        error_set(
            err, ERR_UNAVAILABLE,
            "No sandbox was made and nothing ran: could not limit it with a cgroup (%m). Kill "
            "a sandbox, or start the server with --no-cgroups.");
        handover_clear(handover);
        groups_remove(groups);
    }
    return -1;
}

void groups_thaw(const struct groups *groups)
{
    if (groups->paths[CONTROLLER_FREEZER])
        cgroup_write(groups->paths[CONTROLLER_FREEZER], "freezer.state", "THAWED");
}

void groups_remove(struct groups *groups)
{
    for (size_t i = 0; i < CONTROLLERS; i++) {
        if (groups->paths[i])
            rmdir(groups->paths[i]);
        free(groups->paths[i]);
        groups->paths[i] = NULL;
    }
}

static size_t remove_strays_in(const struct hierarchy *hierarchy)
{
    size_t count = 0;
    auto_dir DIR *listing = open_listing(AT_FDCWD, hierarchy->parent);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        if (!starts_with(entry->d_name, NAME_PREFIX) ||
            !id_is_valid(entry->d_name + strlen(NAME_PREFIX), ""))
            continue;
        auto_free char *group = xasprintf("%s/%s", hierarchy->parent, entry->d_name);
        auto_fd int lock = open_locked(group, hierarchy->unified);
        if (lock < 0)
            continue;
        cgroup_write(group, "freezer.state", "THAWED");
        if (rmdir(group) == 0)
            count++;
    }
    return count;
}

size_t groups_remove_strays(void)
{
    size_t count = 0;
    struct hierarchies found;
    hierarchies_find(&found);
    for (size_t i = CONTROLLERS; i-- > 0;) /* the freezer first, as it holds the others up */
        if (found.of[i].parent)
            count += remove_strays_in(&found.of[i]);
    hierarchies_clear(&found);
    return count;
}
