#include "backends/native/folders.h"

#include <sys/fsuid.h>

#include "backends/native/layers.h"
#include "backends/native/owner.h"
#include "backends/native/root.h"
#include "base/text.h"
#include "os/fd.h"

/* Their modes are set each time, because code can take its own access to them away. EINVAL means
 * that the shifted ids do not exist here, which a later step explains better. */
static int make_kept(const struct folders *folders)
{
    const struct layout *layout = folders->layout;
    for (const struct entry *entry = layout->entries; entry < layout->entries + layout->count;
         entry++)
        if (entry->kind == ENTRY_KEPT &&
            owner_make_folder(folders->files, entry->source,
                              streq(entry->path, "/tmp") ? 01777 : 0755,
                              folders->host->shifted) < 0 &&
            errno != EINVAL)
            return -1;
    return 0;
}

/* Only a head start: the child makes whatever is missing. The ids and the mask are this thread's
 * alone, and end with it. */
static void furnish_own_system(const struct folders *folders)
{
    setfsgid(SHIFTED_ID_BASE);
    setfsuid(SHIFTED_ID_BASE);
    if ((unsigned)setfsuid((uid_t)-1) != SHIFTED_ID_BASE || unshare(CLONE_FS) < 0)
        return;
    umask(022);
    const struct layout *layout = folders->layout;
    for (size_t i = 0; i < layout->count; i++)
        if (layers_is_in_own_folder(layout->entries[i].path))
            root_furnish(folders->files, &layout->entries[i]);
}

static void *make_all(void *ctx)
{
    struct folders *folders = ctx;
    bool is_layered = folders->layout == &folders->host->layered;
    if (make_kept(folders) < 0 || (is_layered && layers_make_folders(folders->files) < 0))
        folders->error = errno;
    else if (is_layered && folders->is_new)
        furnish_own_system(folders);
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

void folders_start(struct folders *folders)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    keep_off_this_processor(&attributes);
    int error = pthread_create(&folders->thread, &attributes, make_all, folders);
    pthread_attr_destroy(&attributes);
    folders->is_running = error == 0;
    if (error)
        folders->error = error;
}

int folders_finish(struct folders *folders)
{
    if (folders->is_running)
        pthread_join(folders->thread, NULL);
    folders->is_running = false;
    return folders->error;
}
