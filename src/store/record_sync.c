#include "store/record_sync.h"

#include "base/memory.h"

/* A flush commits the file system's journal, which slows launches. The delay lets a burst of
 * creates finish first, and skips sandboxes that are deleted at once. */
#define DELAY_MS 1000

static void flush_batch(uv_work_t *work)
{
    struct record_sync *sync = container_of(work, struct record_sync, work);
    const char *id;
    json_t *unused;
    json_object_foreach (sync->batch, id, unused)
        store_sync_record(sync->store, id);
}

static void schedule(struct record_sync *sync);

static void after_batch(uv_work_t *work, int status)
{
    struct record_sync *sync = container_of(work, struct record_sync, work);
    json_decref(sync->batch);
    sync->batch = NULL;
    schedule(sync);
}

static void start_batch(uv_timer_t *delay)
{
    struct record_sync *sync = container_of(delay, struct record_sync, delay);
    sync->batch = sync->pending;
    sync->pending = NULL;
    uv_queue_work(delay->loop, &sync->work, flush_batch, after_batch);
}

static void schedule(struct record_sync *sync)
{
    if (!sync->pending || sync->batch)
        return;
    if (uv_is_closing((uv_handle_t *)&sync->delay))
        start_batch(&sync->delay);
    else if (!uv_is_active((uv_handle_t *)&sync->delay))
        uv_timer_start(&sync->delay, start_batch, DELAY_MS, 0);
}

static void on_saved(struct store_observer *observer, const char *id)
{
    struct record_sync *sync = container_of(observer, struct record_sync, observer);
    sync->pending = sync->pending ?: json_object();
    json_set_flag(sync->pending, id, true);
    schedule(sync);
}

void record_sync_start(struct record_sync *sync, uv_loop_t *loop, struct store *store)
{
    *sync = (struct record_sync){ .observer.saved = on_saved, .store = store };
    uv_timer_init(loop, &sync->delay);
    store->observer = &sync->observer;
}

void record_sync_close(struct record_sync *sync)
{
    uv_close((uv_handle_t *)&sync->delay, NULL);
    schedule(sync);
}
