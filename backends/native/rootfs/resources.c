#include "backends/native/rootfs/resources.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/confine.h"
#include "os/fd.h"

#define GPU_CONTROL "/dev/nvidiactl"

/* The driver's libraries are in /usr already. These are what they open. */
static const char *const gpu_patterns[] = { GPU_CONTROL, "/dev/nvidia[0-9]*", "/dev/nvidia-uvm*",
                                            "/sys/module/nvidia", "/sys/module/nvidia_uvm" };

/* Files in memory cannot be reclaimed, so even full, they must leave room for code to delete them.
 */
static void add_memory_directories(struct machine *machine, uint64_t memory_mb)
{
    static const char format[] = "mode=%o,size=%" PRIu64 "m,nr_inodes=%" PRIu64;
    snprintf(machine->run_options, sizeof machine->run_options, format, 0755, memory_mb / 4,
             memory_mb * 16);
    snprintf(machine->shm_options, sizeof machine->shm_options, format, 01777, memory_mb / 2,
             memory_mb * 16);
    layout_append(&machine->layout,
                  (struct entry){ ENTRY_TMPFS, "/run", machine->run_options, false });
    layout_append(&machine->layout,
                  (struct entry){ ENTRY_TMPFS, "/dev/shm", machine->shm_options, false });
}

/* nproc asks for the affinity, and the C library for the file. Sandboxes take turns at processors.
 */
static void choose_processors(struct machine *machine, unsigned wanted)
{
    static atomic_uint turn;
    cpu_set_t all;
    if (wanted == 0 || sched_getaffinity(0, sizeof all, &all) < 0 ||
        wanted >= (unsigned)CPU_COUNT(&all))
        return;

    confine_choose_cpus(&all, wanted, (turn += wanted) + (unsigned)getpid());
    machine->processors = all;
    machine->confined = true;
    snprintf(machine->online, sizeof machine->online, "0-%u\n", wanted - 1);
    layout_append(&machine->layout, (struct entry){ ENTRY_FILE, "/sys/devices/system/cpu/online",
                                                    machine->online, false });
}

static int add_gpus(struct machine *machine, struct error *err)
{
    if (access(GPU_CONTROL, F_OK) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "This host has no NVIDIA GPU in use (" GPU_CONTROL " is missing). Create the "
                    "sandbox without gpu, or run nvidia-smi on the host to load the driver.");
    for (size_t i = 0; i < ARRAY_LEN(gpu_patterns); i++)
        glob(gpu_patterns[i], i ? GLOB_APPEND : 0, NULL, &machine->gpu_parts);
    for (size_t i = 0; i < machine->gpu_parts.gl_pathc; i++) {
        const char *path = machine->gpu_parts.gl_pathv[i];
        bool is_device = starts_with(path, "/dev/");
        layout_append(&machine->layout, (struct entry){ is_device ? ENTRY_DEVICE : ENTRY_HOST, path,
                                                        path, !is_device });
    }
    return 0;
}

int machine_plan(struct machine *machine, const struct layout *common,
                 const struct launch_spec *spec, struct error *err)
{
    *machine = (struct machine){ 0 };
    add_memory_directories(machine, spec->limits.memory_mb);
    choose_processors(machine, limits_whole_cpus(&spec->limits));
    if (spec->gpu && add_gpus(machine, err) < 0)
        return -1;
    for (size_t i = 0; i < common->count; i++)
        layout_append(&machine->layout, common->entries[i]);
    return 0;
}

void machine_clear(struct machine *machine)
{
    globfree(&machine->gpu_parts);
}
