#include "backends/native/rootfs/mkdirs.h"

#include <sched.h>
#include <sys/fsuid.h>

#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/overlay.h"
#include "backends/native/rootfs/rootfs.h"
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

/* This is only an optimisation: the child creates whatever is missing. The fs ids and the umask
 * change for this thread alone, which exits afterwards. */
static void prepopulate_var(const struct mkdirs_spec *spec)
{
    setfsgid(SHIFTED_ID_BASE);
    setfsuid(SHIFTED_ID_BASE);
    if ((unsigned)setfsuid((uid_t)-1) != SHIFTED_ID_BASE || unshare(CLONE_FS) < 0)
        return;
    umask(022);
    const struct mount_plan *mount_plan = spec->mount_plan;
    for (size_t i = 0; i < mount_plan->count; i++)
        if (path_is_within(mount_plan->entries[i].path, "/var"))
            rootfs_prepopulate(spec->files, &mount_plan->entries[i]);
}

static void *make_all(void *ctx)
{
    struct mkdirs *mkdirs = ctx;
    const struct mkdirs_spec *spec = &mkdirs->spec;
    if (make_volumes(spec) < 0 || (spec->has_overlays && overlay_make_directories(spec->files) < 0))
        mkdirs->error = errno;
    else if (spec->has_overlays && spec->is_new)
        prepopulate_var(spec);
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
