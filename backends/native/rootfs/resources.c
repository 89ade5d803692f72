#include "backends/native/rootfs/resources.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "backends/native/rootfs/cpu_view.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/confine.h"
#include "os/fd.h"
#include "wire/protocol.h"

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
    const struct mount_entry mounts[] = {
        { ENTRY_TMPFS, "/run", resources->run_options, false },
        { ENTRY_SEALED, "/sys", "mode=755", false },
        { ENTRY_SEALED, "/dev", "mode=755", false },
        { ENTRY_TMPFS, "/dev/shm", resources->shm_options, false },
    };
    for (size_t i = 0; i < ARRAY_LEN(mounts); i++)
        mount_plan_append(&resources->mount_plan, mounts[i]);
}

static void add_file(struct resources *resources, const char *path, const char *content)
{
    mount_plan_append(&resources->mount_plan,
                      (struct mount_entry){ ENTRY_FILE, path, content, false });
}

static void add_view(struct resources *resources, const char *path, const char *source)
{
    if (source)
        mount_plan_append(&resources->mount_plan,
                          (struct mount_entry){ ENTRY_HOST, path, source, false });
}

/* Writes the kernel's list format: "0-3,8". */
static void format_cpu_list(struct buffer *list, const cpu_set_t *cpus)
{
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        buffer_printf(list, "%s%zu", list->length ? "," : "", cpu);
        size_t first = cpu;
        while (cpu + 1 < CPU_SETSIZE && CPU_ISSET(cpu + 1, cpus))
            cpu++;
        if (cpu > first)
            buffer_printf(list, "-%zu", cpu);
    }
    buffer_puts(list, "\n");
}

/* nproc reads the affinity, and libc reads the `online` file, so both are set. CPUs are assigned
 * round-robin. */
static void choose_cpus(struct resources *resources, unsigned wanted, const struct view *view)
{
    static atomic_uint turn;
    cpu_set_t *cpus = &resources->cpus;
    if (sched_getaffinity(0, sizeof *cpus, cpus) < 0)
        return;
    resources->is_pinned = wanted > 0 && wanted < (unsigned)CPU_COUNT(cpus);
    if (resources->is_pinned)
        confine_choose_cpus(cpus, wanted, (turn += wanted) + (unsigned)getpid());

    format_cpu_list(&resources->cpu_list, cpus);
    add_view(resources, CPU_DIRECTORY, view->path);
    add_file(resources, view->path ? CPU_LIST : CPU_DIRECTORY "/online", resources->cpu_list.data);
}

/* Plain files, where programs that know about containers look for their limits. */
static void add_cgroup_files(struct resources *resources, const struct limits *limits)
{
    snprintf(resources->memory_max, sizeof resources->memory_max, "%" PRIu64 "\n",
             limits->memory_mb * MIB);
    snprintf(resources->cpu_max, sizeof resources->cpu_max, "%.0f 100000\n", limits->cpus * 1e5);
    add_file(resources, "/sys/fs/cgroup/memory.max", resources->memory_max);
    add_file(resources, "/sys/fs/cgroup/cpu.max",
             limits->cpus > 0 ? resources->cpu_max : "max 100000\n");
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

static void add_shared_parts(struct resources *resources, const struct launch_spec *spec)
{
    for (size_t i = 0; i < SHARED_PARTS; i++) {
        if (!spec->shared[i])
            continue;
        if (access(spec->shared[i], F_OK) < 0) {
            spec->report->notice = "What it shared with its snapshot is missing from the state "
                                   "directory, so some installed packages may be gone.";
            continue;
        }
        char *path = resources->shared_paths[i];
        snprintf(path, sizeof resources->shared_paths[i], GUEST_SHARED "/%s", shared_part_names[i]);
        add_view(resources, path, spec->shared[i]);
    }
}

/* Python starts without an image if this fails. */
static void add_start_images(struct resources *resources, const char *directory)
{
    if (access(directory, F_OK) < 0 &&
        (make_directories(directory, 0700) < 0 || chmod(directory, 0755) < 0))
        return;
    mount_plan_append(&resources->mount_plan,
                      (struct mount_entry){ ENTRY_HOST, GUEST_START_IMAGES, directory, true });
}

static bool is_in_view(const struct mount_plan *common, const struct mount_entry *entry,
                       const struct views *views)
{
    if (!views->root.path || mount_entry_is_mount(entry))
        return false;
    if (views->root_state == ROOT_READ_ONLY)
        return path_is_within(entry->path, "/etc");
    return views->root_state == ROOT_FRESH && mount_plan_is_on_root(common, entry->path);
}

int resources_plan(struct resources *resources, const struct mount_plan *common,
                   const struct views *views, const struct launch_spec *spec, struct error *err)
{
    *resources = (struct resources){ 0 };
    add_tmpfs_mounts(resources, spec->limits.memory_mb);
    choose_cpus(resources, limits_whole_cpus(&spec->limits), &views->cpu);
    add_cgroup_files(resources, &spec->limits);
    add_shared_parts(resources, spec);
    if (spec->start_images)
        add_start_images(resources, spec->start_images);
    if (views->root.path && views->root_state == ROOT_READ_ONLY) {
        resources->etc = xasprintf("%s/etc", views->root.path);
        add_view(resources, "/etc", resources->etc);
    }
    if (spec->gpu && add_gpus(resources, err) < 0)
        return -1;
    for (size_t i = 0; i < common->count; i++)
        if (!is_in_view(common, &common->entries[i], views))
            mount_plan_append(&resources->mount_plan, common->entries[i]);
    return 0;
}

void resources_clear(struct resources *resources)
{
    buffer_clear(&resources->cpu_list);
    free(resources->etc);
    globfree(&resources->gpu_paths);
}
