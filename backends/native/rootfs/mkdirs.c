#include "backends/native/rootfs/mkdirs.h"

#include <sched.h>

#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/layers.h"
#include "base/text.h"
#include "os/fd.h"

/* The modes are reset on every launch, because code can remove its own access. EINVAL means that
 * the shifted ids are not mapped here, which writing the id map reports better. */
static int make_volumes(const struct mkdirs_spec *spec)
{
    const struct mount_plan *mount_plan = spec->mount_plan;
    for (const struct mount_entry *entry = mount_plan->entries;
         entry < mount_plan->entries + mount_plan->count; entry++)
        if (entry->kind == ENTRY_VOLUME &&
            idmap_make_directory(spec->files, entry->source,
                                 streq(entry->path, "/tmp") ? 01777 : 0755, spec->shifted) < 0 &&
            errno != EINVAL)
            return -1;
    return 0;
}

static int make_layers(const struct mkdirs_spec *spec)
{
    if (layer_make_directories(spec->files, ROOT_LAYER, spec->shifted) < 0)
        return -1;
    if (spec->has_shared_packages &&
        layer_make_work_directory(spec->files, HOME_LAYER, spec->shifted) < 0)
        return -1;
    const struct mount_plan *mount_plan = spec->mount_plan;
    for (size_t i = 0; i < mount_plan->count; i++)
        if (mount_plan->entries[i].kind == ENTRY_OVERLAY &&
            layer_make_directories(spec->files, mount_plan->entries[i].source, spec->shifted) < 0)
            return -1;
    return 0;
}

static void *make_all(void *ctx)
{
    struct mkdirs *mkdirs = ctx;
    const struct mkdirs_spec *spec = &mkdirs->spec;
    if (make_volumes(spec) < 0 || (spec->has_overlays && make_layers(spec) < 0))
        mkdirs->error = errno;
    return NULL;
}

/* Otherwise the scheduler often queues a new thread behind the thread that created it. */
static void avoid_current_cpu(pthread_attr_t *attributes)
{
    cpu_set_t others;
    if (sched_getaffinity(0, sizeof others, &others) < 0 || CPU_COUNT(&others) < 2)
        return;
    CPU_CLR((size_t)sched_getcpu(), &others);
    pthread_attr_setaffinity_np(attributes, sizeof others, &others);
}

void mkdirs_start(struct mkdirs *mkdirs, struct mkdirs_spec spec)
{
    *mkdirs = (struct mkdirs){ .spec = spec };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    avoid_current_cpu(&attributes);
    int error = pthread_create(&mkdirs->thread, &attributes, make_all, mkdirs);
    pthread_attr_destroy(&attributes);
    mkdirs->is_running = error == 0;
    if (error)
        mkdirs->error = error;
}

int mkdirs_finish(struct mkdirs *mkdirs)
{
    if (mkdirs->is_running)
        pthread_join(mkdirs->thread, NULL);
    mkdirs->is_running = false;
    return mkdirs->error;
}
