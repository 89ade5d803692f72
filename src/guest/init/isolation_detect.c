#include "guest/init/isolation_detect.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/klog.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "os/fd.h"

#define KERNEL_LOG_READ_ALL 3
#define CGROUPS "/sys/fs/cgroup/"

static bool file_has(const char *path, const char *word)
{
    auto_buffer struct buffer text = { 0 };
    return read_file_at(AT_FDCWD, path, MIB, &text) == 0 && strstr(buffer_text(&text), word);
}

const char *isolation_detect(void)
{
    char log[128] = "";
    guest.is_in_gvisor =
        klogctl(KERNEL_LOG_READ_ALL, log, sizeof log - 1) > 0 && strstr(log, "] Starting gVisor");
    if (guest.is_in_gvisor)
        return "user_kernel";
    /* Kata names its agent on the kernel's command line, and shares the root under this tag. */
    if (file_has("/proc/cmdline", "kata-containers.target") ||
        file_has("/proc/cmdline", " agent.log") || file_has("/proc/self/mounts", "kataShared "))
        return "vm";
    return "container";
}

/* Only devices that are up count, because some kernels put idle tunnel devices in every
 * namespace. */
bool isolation_has_network(void)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return true;
    bool found = false;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next)
        found |= (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    freeifaddrs(all);
    return found;
}

/* Opens `counter_file` only if `limit_file` holds the expected limit. */
static int open_counter(const char *limit_file, uint64_t expected, const char *counter_file)
{
    auto_buffer struct buffer text = { 0 };
    double limit;
    bool holds = read_file_at(AT_FDCWD, limit_file, KIB, &text) == 0 &&
                 parse_number(strsep(&(char *){ text.data }, "\n") ?: "", &limit) &&
                 limit == (double)expected;
    return holds ? open(counter_file, O_RDONLY | O_CLOEXEC) : -1;
}

void isolation_find_cgroups(uint64_t memory, uint64_t pids)
{
    if (access(CGROUPS "cgroup.controllers", F_OK) == 0) {
        guest.oom_count = open_counter(CGROUPS "memory.max", memory, CGROUPS "memory.events");
        guest.pids_count = open_counter(CGROUPS "pids.max", pids, CGROUPS "pids.events");
        guest.cpu_count = open_counter(CGROUPS "memory.max", memory, CGROUPS "cpu.stat");
    } else {
        const char *limit = CGROUPS "memory/memory.limit_in_bytes";
        guest.oom_count = open_counter(limit, memory, CGROUPS "memory/memory.oom_control");
        guest.pids_count = open_counter(CGROUPS "pids/pids.max", pids, CGROUPS "pids/pids.events");
        guest.cpu_count = open_counter(limit, memory, CGROUPS "cpuacct/cpuacct.usage");
    }
    guest.shares_cgroups = guest.oom_count >= 0;
}
