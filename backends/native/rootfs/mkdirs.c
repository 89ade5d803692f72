#include "backends/native/rootfs/mkdirs.h"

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

int mkdirs_create(const struct mkdirs_spec *spec)
{
    return make_volumes(spec) < 0 || (spec->has_overlays && make_layers(spec) < 0) ? -1 : 0;
}
