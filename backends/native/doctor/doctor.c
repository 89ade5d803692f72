#include "backends/native/doctor/doctor.h"

#include <unistd.h>

#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/overlay.h"

static void report_landlock(const struct host *host, json_t *checks)
{
    if (host->landlock)
        backend_add_check(checks, "landlock", VERDICT_OK, "version %d", host->landlock);
    else
        backend_add_check(
            checks, "landlock", VERDICT_WARN,
            "not in use; the other protections work without it. It needs Linux 5.19 or "
            "later with landlock in the lsm= boot option.");
}

static void report_cgroups(const struct cgroup_roots *cgroup_roots, json_t *checks)
{
    const struct cgroup_root *memory = &cgroup_roots->of[CONTROLLER_MEMORY];
    if (memory->parent && cgroup_roots->of[CONTROLLER_PIDS].parent)
        backend_add_check(checks, "cgroups", VERDICT_OK, "version %d, below %s%s",
                          memory->unified ? 2 : 1, memory->parent,
                          cgroup_roots->of[CONTROLLER_CPU].parent ? "" : ", without cpu");
    else
        backend_add_check(
            checks, "cgroups", VERDICT_WARN,
            "unavailable, so a watchdog limits memory, less strictly. With "
            "systemd, start the server as: systemd-run %s--scope --quiet -p Delegate=yes sandpit",
            geteuid() == 0 ? "" : "--user ");
}

static void report_apt(bool overlays_failed, json_t *checks)
{
    if (overlays_failed)
        backend_add_check(checks, "apt", VERDICT_WARN,
                          "the system is read-only inside. A writable one needs --state-dir on a "
                          "local file system that is not an overlay.");
    else if (overlay_has_mount_below("/usr"))
        backend_add_check(checks, "apt", VERDICT_WARN,
                          "/usr is read-only inside, because the host has a mount below it. "
                          "Sandboxes with an image can install packages.");
    else
        backend_add_check(checks, "apt", VERDICT_OK,
                          "each sandbox has a writable system of its own");
}

static void report_sudo(const struct host *host, json_t *checks)
{
    if (host->has_subids)
        backend_add_check(checks, "sudo", VERDICT_OK, "switches users, with subordinate ids");
    else if (!host->shifted)
        backend_add_check(checks, "sudo", VERDICT_OK,
                          "installs packages, but everything runs as one user. Switching users "
                          "needs newuidmap, and 65535 ids in /etc/subuid and /etc/subgid.");
}

void doctor_check_host(const struct host *host, bool overlays_failed, json_t *checks)
{
    backend_add_check(checks, "user ids", VERDICT_OK,
                      "code runs as uid %u, which is %u on the host", host->guest_id,
                      host->shifted ? SHIFTED_ID_BASE : geteuid());
    report_landlock(host, checks);
    report_cgroups(&host->cgroup_roots, checks);
    report_apt(overlays_failed, checks);
    report_sudo(host, checks);
    json_array_extend(checks, host->checks);
}
