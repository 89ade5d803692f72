#include "backends/native/rootfs/mkdirs.h"

#include <sched.h>
#include <sys/fsuid.h>

#include "backends/native/rootfs/idmap.h"
#include "backends/native/rootfs/overlay.h"
#include "backends/native/rootfs/rootfs.h"
#include "base/text.h"
#include "os/fd.h"

/* Their modes are set each time, because code can take its own access to them away. EINVAL means
 * that the shifted ids do not exist here, which a later step explains better. */
static int make_kept(const struct mkdirs_spec *spec)
{
    const struct layout *layout = spec->layout;
    for (const struct entry *entry = layout->entries; entry < layout->entries + layout->count;
         entry++)
        if (entry->kind == ENTRY_KEPT &&
            owner_make_directory(spec->files, entry->source,
                                 streq(entry->path, "/tmp") ? 01777 : 0755, spec->shifted) < 0 &&
            errno != EINVAL)
            return -1;
    return 0;
}

/* Only a head start: the child makes whatever is missing. The ids and the mask are this thread's
 * alone, and end with it. */
static void rootfs_prepare_own_system(const struct mkdirs_spec *spec)
{
    setfsgid(SHIFTED_ID_BASE);
    setfsuid(SHIFTED_ID_BASE);
    if ((unsigned)setfsuid((uid_t)-1) != SHIFTED_ID_BASE || unshare(CLONE_FS) < 0)
        return;
    umask(022);
    const struct layout *layout = spec->layout;
    for (size_t i = 0; i < layout->count; i++)
        if (layers_is_in_own_directory(layout->entries[i].path))
            root_furnish(spec->files, &layout->entries[i]);
}

static void *make_all(void *ctx)
{
    struct directories *directories = ctx;
    const struct mkdirs_spec *spec = &directories->spec;
    if (make_kept(spec) < 0 || (spec->has_overlays && layers_make_directories(spec->files) < 0))
        directories->error = errno;
    else if (spec->has_overlays && spec->is_new)
        rootfs_prepare_own_system(spec);
    return NULL;
}

/* Left to itself, the scheduler often has a new thread wait behind its maker. */
static void keep_off_this_processor(pthread_attr_t *attributes)
{
    cpu_set_t others;
    if (sched_getaffinity(0, sizeof others, &others) < 0 || CPU_COUNT(&others) < 2)
        return;
    CPU_CLR((size_t)sched_getcpu(), &others);
    pthread_attr_setaffinity_np(attributes, sizeof others, &others);
}

void directories_start(struct directories *directories, struct mkdirs_spec spec)
{
    *directories = (struct directories){ .spec = spec };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    keep_off_this_processor(&attributes);
    int error = pthread_create(&directories->thread, &attributes, make_all, directories);
    pthread_attr_destroy(&attributes);
    directories->is_running = error == 0;
    if (error)
        directories->error = error;
}

int directories_finish(struct directories *directories)
{
    if (directories->is_running)
        pthread_join(directories->thread, NULL);
    directories->is_running = false;
    return directories->error;
}
