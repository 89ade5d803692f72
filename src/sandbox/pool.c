#include "sandbox/pool.h"

#include "image/image_store.h"
#include "sandbox/manager.h"

/* By then the first calls to the sandbox that was taken are over. */
#define REFILL_EVERY_MS 25

struct spare {
    struct pool *pool;
    struct sandbox *box;
    uint64_t image_store_stamp;
    struct attachment attachment;
    TAILQ_ENTRY(spare) link;
};

static struct sandbox *remove_spare(struct spare *spare)
{
    struct sandbox *box = spare->box;
    sandbox_detach(&spare->attachment);
    TAILQ_REMOVE(&spare->pool->spares, spare, link);
    spare->pool->count--;
    free(spare);
    return box;
}

/* Whatever went wrong would go wrong again. The next create tries, and can tell somebody. */
static void on_spare_lost(struct attachment *attachment, const struct error *why)
{
    struct spare *spare = container_of(attachment, struct spare, attachment);
    uv_timer_stop(&spare->pool->refill);
    remove_spare(spare);
}

static bool add_spare(struct pool *pool)
{
    struct manager *manager = pool->manager;
    __attribute__((cleanup(choice_clear))) struct choice choice = { 0 };
    struct stored stored;
    struct error err;
    const struct offers *offers = &manager->options.offers;
    for (size_t i = 0; i < offers->count && !manager->options.pool_may_cost; i++)
        if (offers->list[i].backend->capabilities.hosted)
            choice.tried |= ~0U << i; /* a spare of a later one would jump the order */
    const struct backend *backend = choice_next(&choice, manager, NULL, &err);
    if (!backend || store_create_spare(&manager->store, &stored, &err) < 0)
        return false;

    struct spare *spare = xmalloc(sizeof *spare);
    *spare =
        (struct spare){ .pool = pool,
                        .image_store_stamp = image_store_stamp(manager->host.image_dir),
                        .box = sandbox_start(manager, backend, &stored, ORIGIN_POOL, &choice) };
    sandbox_attach(spare->box, &spare->attachment, on_spare_lost);
    TAILQ_INSERT_TAIL(&pool->spares, spare, link);
    pool->count++;
    return true;
}

/* One at a time, so that a sandbox that somebody waits for finds a free thread. */
static void on_refill(uv_timer_t *timer)
{
    struct pool *pool = container_of(timer, struct pool, refill);
    const struct spare *newest = TAILQ_LAST(&pool->spares, spares);
    if (newest && !newest->box->languages) /* it is still starting */
        return;
    if (pool->count >= pool->manager->options.pool_size || !add_spare(pool))
        uv_timer_stop(timer);
}

void pool_open(struct pool *pool, struct manager *manager)
{
    *pool = (struct pool){ .manager = manager, .is_open = true };
    TAILQ_INIT(&pool->spares);
    uv_timer_init(manager->loop, &pool->refill);
    uv_timer_start(&pool->refill, on_refill, 0, REFILL_EVERY_MS);
}

void pool_close(struct pool *pool)
{
    if (!pool->is_open)
        return;
    pool->is_open = false;
    uv_close((uv_handle_t *)&pool->refill, NULL);
    while (pool->count > 0)
        sandbox_stop(remove_spare(TAILQ_FIRST(&pool->spares)), STOP_DELETE, NULL);
}

/* Any other setting shapes the launch, which is over. */
static bool suits_a_spare(json_t *settings)
{
    const char *name;
    json_t *value;
    json_object_foreach (settings, name, value) {
        bool can_come_late = streq(name, "name") || streq(name, "env") ||
                             streq(name, "idle_timeout_ms") || streq(name, "temporary");
        if (!can_come_late && !(streq(name, "mounts") && json_array_size(value) == 0))
            return false;
    }
    return true;
}

/* One that is still being launched may yet fall back to another. */
static bool runs_on(const struct sandbox *spare, const struct backend *named)
{
    return !named || (spare->backend == named && spare->is_launched);
}

static bool is_outdated(const struct spare *spare)
{
    const struct sandbox *box = spare->box;
    if (box->image && spare->image_store_stamp != image_store_stamp(box->manager->host.image_dir))
        return true;
    return box->is_launched && box->backend->is_outdated &&
           box->backend->is_outdated(box->instance);
}

struct sandbox *pool_take(struct pool *pool, json_t *settings, const struct backend *named)
{
    if (!pool->is_open || !suits_a_spare(settings))
        return NULL;
    if (!uv_is_active((uv_handle_t *)&pool->refill))
        uv_timer_start(&pool->refill, on_refill, REFILL_EVERY_MS, REFILL_EVERY_MS);

    while (pool->count > 0 && runs_on(TAILQ_FIRST(&pool->spares)->box, named)) {
        bool is_fresh = !is_outdated(TAILQ_FIRST(&pool->spares));
        struct sandbox *box = remove_spare(TAILQ_FIRST(&pool->spares));
        if (is_fresh)
            return box;
        sandbox_stop(box, STOP_DELETE, NULL);
    }
    return NULL;
}
