#include "sandbox/orphans.h"

#include "base/memory.h"
#include "os/fd.h"

struct stray_search {
    struct gc_context gc_context;
    const struct store *store;
};

/* In doubt, it is running. */
static enum sandbox_status status_of(const struct gc_context *gc_context, const char *id)
{
    const struct store *store = container_of(gc_context, struct stray_search, gc_context)->store;
    if (!id_is_valid(id, SANDBOX_ID_PREFIX) || store_is_locked(store, id))
        return STATUS_RUNNING;
    if (faccessat(store->sandboxes, id, F_OK, 0) == 0)
        return STATUS_STOPPED;
    return errno == ENOENT ? STATUS_GONE : STATUS_RUNNING;
}

size_t orphans_remove(const struct gc *gc, const struct backend *backend,
                      const struct backend_options *host)
{
    struct stray_search search = { { backend, host, &gc->cancelled, status_of }, gc->store };
    return backend->gc && !gc->cancelled ? backend->gc(&search.gc_context) : 0;
}
