#include "sandbox/orphans.h"

#include "base/memory.h"
#include "os/fd.h"

struct stray_search {
    struct tidying tidying;
    const struct store *store;
};

/* In doubt, it is running. */
static enum fate fate_of(const struct tidying *tidying, const char *id)
{
    const struct store *store = container_of(tidying, struct stray_search, tidying)->store;
    if (!id_is_valid(id, SANDBOX_ID_PREFIX) || store_is_locked(store, id))
        return FATE_RUNNING;
    if (faccessat(store->sandboxes, id, F_OK, 0) == 0)
        return FATE_STOPPED;
    return errno == ENOENT ? FATE_GONE : FATE_RUNNING;
}

size_t strays_remove(const struct janitor *janitor, const struct backend *backend,
                     const struct host_settings *host)
{
    struct stray_search search = { { backend, host, &janitor->cancelled, fate_of },
                                   janitor->store };
    return backend->tidy && !janitor->cancelled ? backend->tidy(&search.tidying) : 0;
}
