#include "backends/native/cgroup/cgroup.h"

#include <inttypes.h>
#include <sys/file.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define NAME_PREFIX "sandpit-"
#define CPU_PERIOD_US 100000
#define ATTEMPTS 3

/* File names in cgroup v1, then v2. Writing a thread to `tasks` avoids the wait for every CPU
 * that moving a whole process costs. */
static const char *const join_files[2] = { "tasks", "cgroup.procs" };
static const struct {
    const char *option, *files[2];
    int flags;
} controls[CONTROLLER_COUNT] = {
    [CONTROLLER_MEMORY] = { "--oom-count", { "memory.oom_control", "memory.events" }, O_RDONLY },
    [CONTROLLER_PIDS] = { "--pids-count", { "pids.events", "pids.events" }, O_RDONLY },
    [CONTROLLER_FREEZER] = { "--freezer", { "freezer.state", "cgroup.freeze" }, O_WRONLY },
};

static int open_in(const char *cgroup, const char *name, int flags)
{
    auto_free char *path = xasprintf("%s/%s", cgroup, name);
    return open(path, flags | O_CLOEXEC);
}

/* The guest agent inherits the lock with the descriptor, so an unlocked cgroup is an orphan.
 * Another server may have removed it as one between the open and the lock. */
static int open_locked(const char *cgroup, bool unified)
{
    auto_fd int fd = open_in(cgroup, join_files[unified], O_WRONLY);
    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || access(cgroup, F_OK) < 0 ? -1
                                                                                  : take_fd(&fd);
}

static int write_number(const char *cgroup, const char *name, uint64_t number)
{
    auto_free char *text = xasprintf("%" PRIu64, number);
    return cgroup_write(cgroup, name, text);
}

static int limit_memory(const char *cgroup, bool unified, uint64_t bytes)
{
    if (write_number(cgroup, unified ? "memory.max" : "memory.limit_in_bytes", bytes) < 0)
        return -1;
    int no_swap = unified ? write_number(cgroup, "memory.swap.max", 0)
                          : write_number(cgroup, "memory.memsw.limit_in_bytes", bytes);
    if (no_swap == 0 || errno != ENOENT)
        return no_swap;
    return unified ? 0 : write_number(cgroup, "memory.swappiness", 0); /* no swap accounting */
}

static int limit_cpus(const char *cgroup, bool unified, double cpus)
{
    uint64_t quota = (uint64_t)(cpus * CPU_PERIOD_US);
    if (quota == 0)
        return 0;
    int result = write_number(cgroup, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    return result < 0 && errno == EINVAL && !unified ? 0 : result; /* the parent's quota is lower */
}

static int apply(enum controller controller, const char *cgroup, bool unified,
                 const struct limits *limits)
{
    if (controller == CONTROLLER_MEMORY)
        return limit_memory(cgroup, unified, limits->memory_mb * MIB);
    if (controller == CONTROLLER_PIDS)
        return write_number(cgroup, "pids.max", limits->pids);
    return controller == CONTROLLER_CPU ? limit_cpus(cgroup, unified, limits->cpus) : 0;
}

static bool is_first_of_its_hierarchy(const struct cgroups *cgroups, size_t controller)
{
    for (size_t i = 0; i < controller; i++)
        if (cgroups->paths[i] && streq(cgroups->paths[i], cgroups->paths[controller]))
            return false;
    return true;
}

/* Cgroup v1 has a usage counter only where cpuacct shares the hierarchy. It is optional. */
static void pass_cpu_usage(const struct cgroups *cgroups, const struct cgroup_roots *cgroup_roots,
                           struct inherit_fds *inherited)
{
    enum controller counting = cgroups->paths[CONTROLLER_CPU] ? CONTROLLER_CPU : CONTROLLER_PIDS;
    const char *file = cgroup_roots->of[counting].unified ? "cpu.stat" : "cpuacct.usage";
    if (cgroups->paths[counting])
        inherit_fds_add(inherited, "--cpu-count",
                        open_in(cgroups->paths[counting], file, O_RDONLY));
}

static int make_all(struct cgroups *cgroups, const struct cgroup_roots *cgroup_roots,
                    const struct limits *limits, struct inherit_fds *inherited)
{
    char name[ID_SIZE];
    id_generate(name, "");
    for (enum controller i = 0; i < CONTROLLER_COUNT; i++) {
        bool unified = cgroup_roots->of[i].unified;
        if (!cgroup_roots->of[i].parent)
            continue;
        char *cgroup = cgroups->paths[i] =
            xasprintf("%s/" NAME_PREFIX "%s", cgroup_roots->of[i].parent, name);
        if (is_first_of_its_hierarchy(cgroups, i) &&
            (mkdir(cgroup, 0755) < 0 ||
             inherit_fds_add(inherited, "--join", open_locked(cgroup, unified)) < 0))
            return -1;
        if (apply(i, cgroup, unified, limits) < 0 ||
            (controls[i].option &&
             inherit_fds_add(inherited, controls[i].option,
                             open_in(cgroup, controls[i].files[unified], controls[i].flags)) < 0))
            return -1;
    }
    pass_cpu_usage(cgroups, cgroup_roots, inherited);
    return 0;
}

int cgroups_create(struct cgroups *cgroups, const struct cgroup_roots *cgroup_roots,
                   const struct limits *limits, struct inherit_fds *inherited, struct error *err)
{
    /* Retry, because another server's gc may remove a new cgroup in the moment before it is
     * locked. */
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (make_all(cgroups, cgroup_roots, limits, inherited) == 0)
            return 0;
        error_set(
            err, ERR_UNAVAILABLE,
            "No sandbox was made and nothing ran: could not limit it with a cgroup (%m). Kill "
            "a sandbox, or start the server with --no-cgroups.");
        inherit_fds_clear(inherited);
        cgroups_remove(cgroups);
    }
    return -1;
}

void cgroups_thaw(const struct cgroups *cgroups)
{
    if (cgroups->paths[CONTROLLER_FREEZER])
        cgroup_write(cgroups->paths[CONTROLLER_FREEZER], "freezer.state", "THAWED");
}

void cgroups_remove(struct cgroups *cgroups)
{
    for (size_t i = 0; i < CONTROLLER_COUNT; i++) {
        if (cgroups->paths[i])
            rmdir(cgroups->paths[i]);
        free(cgroups->paths[i]);
        cgroups->paths[i] = NULL;
    }
}

static size_t remove_orphans_in(const struct cgroup_root *root)
{
    size_t count = 0;
    auto_dir DIR *listing = open_listing(AT_FDCWD, root->parent);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        if (!starts_with(entry->d_name, NAME_PREFIX) ||
            !id_is_valid(entry->d_name + strlen(NAME_PREFIX), ""))
            continue;
        auto_free char *cgroup = xasprintf("%s/%s", root->parent, entry->d_name);
        auto_fd int lock = open_locked(cgroup, root->unified);
        if (lock < 0)
            continue;
        cgroup_write(cgroup, "freezer.state", "THAWED");
        if (rmdir(cgroup) == 0)
            count++;
    }
    return count;
}

size_t cgroups_remove_orphans(void)
{
    size_t count = 0;
    struct cgroup_roots found;
    cgroup_roots_find(&found);
    for (size_t i = CONTROLLER_COUNT; i-- > 0;) /* the freezer first: frozen tasks block the rest */
        if (found.of[i].parent)
            count += remove_orphans_in(&found.of[i]);
    cgroup_roots_clear(&found);
    return count;
}
