#include "sandbox/pool.h"

#include "image/image_store.h"
#include "sandbox/backend_select.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"
#include "sandbox/start.h"

/* Long enough that a refill does not compete with the first calls to the sandbox just taken. */
#define REFILL_EVERY_MS 25

struct warm {
    struct sandbox *box;
    uint64_t image_store_stamp;
    struct sandbox_hook stopping;
    TAILQ_ENTRY(warm) link;
};

struct pool {
    struct manager *manager;
    TAILQ_HEAD(warm_list, warm) warm; /* oldest first */
    uv_timer_t refill;
};

static struct sandbox *remove_warm(struct warm *warm)
{
    struct sandbox *box = warm->box;
    sandbox_remove_hook(&warm->stopping);
    TAILQ_REMOVE(&box->manager->pool->warm, warm, link);
    box->manager->warm_count--;
    free(warm);
    return box;
}

/* Another launch would fail in the same way. The next create tries again, and can report it. */
static void on_warm_lost(struct sandbox_hook *hook, struct sandbox *box)
{
    uv_timer_stop(&box->manager->pool->refill);
    remove_warm(container_of(hook, struct warm, stopping));
}

/* Backends that charge are ruled out, and those after them, so that the order of fallback holds. */
static unsigned backends_to_skip(const struct manager_options *options)
{
    for (size_t i = 0; i < options->backends.count && !options->pool_may_cost; i++)
        if (options->backends.list[i].backend->capabilities.hosted)
            return ~0U << i;
    return 0;
}

static bool add_warm(struct pool *pool)
{
    struct manager *manager = pool->manager;
    auto_backend_choice struct backend_choice choice = { .tried =
                                                             backends_to_skip(&manager->options) };
    struct sandbox_dir dir;
    struct error err;
    const struct backend *backend =
        backend_select_next(&choice, manager, &(struct sandbox_metadata){ 0 }, &err);
    if (!backend || store_create_warm(&manager->store, &dir, &err) < 0)
        return false;

    struct warm *warm = xmalloc(sizeof *warm);
    warm->image_store_stamp = image_store_stamp(manager->host.image_dir);
    warm->box = sandbox_start(manager, backend, &dir, ORIGIN_POOL, &choice);
    sandbox_add_hook(warm->box, HOOK_STOPPING, &warm->stopping, on_warm_lost);
    TAILQ_INSERT_TAIL(&pool->warm, warm, link);
    manager->warm_count++;
    return true;
}

/* One launch at a time, and none during a burst, so that what a caller waits for gets the CPUs. */
static void on_refill(uv_timer_t *timer)
{
    struct pool *pool = container_of(timer, struct pool, refill);
    const struct warm *newest = TAILQ_LAST(&pool->warm, warm_list);
    const struct sandbox *latest = sandbox_first(pool->manager);
    if ((newest && !sandbox_was_set_up(newest->box)) ||
        (latest && sandbox_is_live(latest) && !sandbox_was_set_up(latest)))
        return;
    if (pool->manager->warm_count >= pool->manager->options.pool_size || !add_warm(pool))
        uv_timer_stop(timer);
}

void pool_open(struct manager *manager)
{
    struct pool *pool = manager->pool = xmalloc(sizeof *pool);
    pool->manager = manager;
    TAILQ_INIT(&pool->warm);
    uv_timer_init(manager->loop, &pool->refill);
    uv_timer_start(&pool->refill, on_refill, 0, REFILL_EVERY_MS);
}

static void on_closed(uv_handle_t *handle)
{
    free(container_of((uv_timer_t *)handle, struct pool, refill));
}

void pool_close(struct manager *manager)
{
    struct pool *pool = manager->pool;
    if (!pool)
        return;
    while (manager->warm_count > 0)
        sandbox_stop(remove_warm(TAILQ_FIRST(&pool->warm)), STOP_DELETE);
    uv_close((uv_handle_t *)&pool->refill, on_closed);
    manager->pool = NULL;
}

/* These settings shape the launch, which a warm sandbox has behind it. */
static bool needs_own_launch(const struct sandbox_metadata *settings)
{
    return settings->awaits_shared_parts || settings->image || settings->gpu ||
           settings->memory_mb > 0 || settings->disk_mb > 0 || settings->cpus > 0 ||
           settings->allow_hosts || json_array_size(settings->mounts) > 0;
}

/* A sandbox that is still being launched may yet fall back to another backend. */
static bool runs_on(const struct sandbox *box, const struct backend *named)
{
    return !named || (box->backend == named && sandbox_was_launched(box));
}

static bool is_outdated(const struct warm *warm)
{
    const struct sandbox *box = warm->box;
    if (box->image && warm->image_store_stamp != image_store_stamp(box->manager->host.image_dir))
        return true;
    return sandbox_was_launched(box) && box->backend->is_outdated &&
           box->backend->is_outdated(box->instance);
}

struct sandbox *pool_take(struct manager *manager, const struct sandbox_metadata *settings,
                          const struct backend *named)
{
    struct pool *pool = manager->pool;
    if (!pool || needs_own_launch(settings))
        return NULL;
    if (!uv_is_active((uv_handle_t *)&pool->refill))
        uv_timer_start(&pool->refill, on_refill, REFILL_EVERY_MS, REFILL_EVERY_MS);

    while (manager->warm_count > 0 && runs_on(TAILQ_FIRST(&pool->warm)->box, named)) {
        bool is_fresh = !is_outdated(TAILQ_FIRST(&pool->warm));
        struct sandbox *box = remove_warm(TAILQ_FIRST(&pool->warm));
        if (is_fresh)
            return box;
        sandbox_stop(box, STOP_DELETE);
    }
    return NULL;
}
