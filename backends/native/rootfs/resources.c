#include "backends/native/rootfs/resources.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/confine.h"
#include "os/fd.h"

#define GPU_CONTROL "/dev/nvidiactl"

/* The paths that NVIDIA's libraries open. The libraries themselves are already in /usr. */
static const char *const gpu_patterns[] = { GPU_CONTROL, "/dev/nvidia[0-9]*", "/dev/nvidia-uvm*",
                                            "/sys/module/nvidia", "/sys/module/nvidia_uvm" };

/* The kernel cannot reclaim tmpfs pages, so even when both mounts are full, code must have
 * enough memory left to delete files. */
static void add_tmpfs_mounts(struct resources *resources, uint64_t memory_mb)
{
    static const char format[] = "mode=%o,size=%" PRIu64 "m,nr_inodes=%" PRIu64;
    snprintf(resources->run_options, sizeof resources->run_options, format, 0755, memory_mb / 4,
             memory_mb * 16);
    snprintf(resources->shm_options, sizeof resources->shm_options, format, 01777, memory_mb / 2,
             memory_mb * 16);
    mount_plan_append(&resources->mount_plan,
                      (struct mount_entry){ ENTRY_TMPFS, "/run", resources->run_options, false });
    mount_plan_append(
        &resources->mount_plan,
        (struct mount_entry){ ENTRY_TMPFS, "/dev/shm", resources->shm_options, false });
}

/* nproc reads the affinity, and libc reads the `online` file, so both are set. CPUs are assigned
 * round-robin. */
static void choose_cpus(struct resources *resources, unsigned wanted)
{
    static atomic_uint turn;
    cpu_set_t all;
    if (wanted == 0 || sched_getaffinity(0, sizeof all, &all) < 0 ||
        wanted >= (unsigned)CPU_COUNT(&all))
        return;

    confine_choose_cpus(&all, wanted, (turn += wanted) + (unsigned)getpid());
    resources->cpus = all;
    resources->is_pinned = true;
    snprintf(resources->online, sizeof resources->online, "0-%u\n", wanted - 1);
    mount_plan_append(&resources->mount_plan,
                      (struct mount_entry){ ENTRY_FILE, "/sys/devices/system/cpu/online",
                                            resources->online, false });
}

static int add_gpus(struct resources *resources, struct error *err)
{
    if (access(GPU_CONTROL, F_OK) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "This host has no NVIDIA GPU in use (" GPU_CONTROL " is missing). Create the "
                    "sandbox without gpu, or run nvidia-smi on the host to load the driver.");
    for (size_t i = 0; i < ARRAY_LEN(gpu_patterns); i++)
        glob(gpu_patterns[i], i ? GLOB_APPEND : 0, NULL, &resources->gpu_paths);
    for (size_t i = 0; i < resources->gpu_paths.gl_pathc; i++) {
        const char *path = resources->gpu_paths.gl_pathv[i];
        bool is_device = starts_with(path, "/dev/");
        mount_plan_append(
            &resources->mount_plan,
            (struct mount_entry){ is_device ? ENTRY_DEVICE : ENTRY_HOST, path, path, !is_device });
    }
    return 0;
}

int resources_plan(struct resources *resources, const struct mount_plan *common,
                   const struct launch_spec *spec, struct error *err)
{
    *resources = (struct resources){ 0 };
    add_tmpfs_mounts(resources, spec->limits.memory_mb);
    choose_cpus(resources, limits_whole_cpus(&spec->limits));
    if (spec->gpu && add_gpus(resources, err) < 0)
        return -1;
    for (size_t i = 0; i < common->count; i++)
        mount_plan_append(&resources->mount_plan, common->entries[i]);
    return 0;
}

void resources_clear(struct resources *resources)
{
    globfree(&resources->gpu_paths);
}
