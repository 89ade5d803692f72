#include "sandbox/usage/measure.h"

#include "base/clock.h"
#include "os/du.h"
#include "os/fd.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/sandbox_private.h"
#include "store/packs.h"

/* A stale figure is better than waiting for a stuck sandbox. */
#define ANSWER_TIMEOUT_MS 1500
#define SCAN_SLICE_MS 1000
#define SIZE_CACHE "size-1"

/* A running sandbox */

struct query {
    struct sandbox *box; /* NULL once it is stopping */
    struct sandbox_hook stopping;
    uint64_t calls;
    bool was_busy;
    void (*done)(void *ctx);
    void *ctx;
};

static void on_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    container_of(hook, struct query, stopping)->box = NULL;
}

static void on_reply(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct query *query = ctx;
    struct sandbox *box = query->box;
    sandbox_remove_hook(&query->stopping);
    if (box && reply) {
        struct guest_measurement latest = guest_measurement_decode(reply);
        bool is_stable = !query->was_busy && latest.is_final && latest.cpu_percent == 0;
        box->measurement =
            (struct measurement){ latest, query->calls, box->meter.now.cpu_ms, is_stable };
        box->meter.is_unsaved |= box->metadata->disk_bytes != latest.disk_bytes;
        box->metadata->disk_bytes = latest.disk_bytes;
    }
    query->done(query->ctx);
}

bool measure_refresh(struct sandbox *box, void (*done)(void *ctx), void *ctx)
{
    const struct measurement *last = &box->measurement;
    const struct usage_totals *now = &box->meter.now;
    bool is_busy = sandbox_is_busy(box) || box->job_count > 0;
    if (!sandbox_can_be_queried(box) ||
        (last->is_stable && !is_busy && last->calls == now->calls && last->cpu_ms == now->cpu_ms))
        return false;
    struct query *query = xmalloc(sizeof *query);
    *query = (struct query){ box, .calls = now->calls, is_busy, done, ctx };
    sandbox_add_hook(box, HOOK_STOPPING, &query->stopping, on_stopping);
    sandbox_request(box, &(struct request_spec){ .op = "measure",
                                                 .timeout_ms = ANSWER_TIMEOUT_MS,
                                                 .done = on_reply,
                                                 .ctx = query });
    return true;
}

const struct guest_measurement *measure_latest(const struct sandbox *box)
{
    return &box->measurement.latest;
}

/* What is stored */

static struct du scan(int dir, const char *path, const char *excluded)
{
    struct du du;
    auto_fd int root = openat(dir, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    du_start(&du, root, excluded);
    while (!du_continue(&du, SCAN_SLICE_MS))
        ;
    return du;
}

/* Every stop touches the record, so a cached size is good for as long as that time is the same. */
struct size_cache {
    uint64_t used_ms, bytes;
};

uint64_t measure_stored(const struct store *store, const struct store_entry *entry,
                        uint64_t deadline_ms)
{
    uint64_t reported = entry->metadata ? entry->metadata->disk_bytes : 0;
    auto_free char *path = xasprintf("%s/" SIZE_CACHE, entry->id);
    auto_fd int fd =
        entry->is_locked ? -1 : openat(store->sandboxes, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct size_cache cache;
    if (fd >= 0 && read(fd, &cache, sizeof cache) == sizeof cache &&
        cache.used_ms == entry->used_ms)
        return cache.bytes;
    if (fd < 0 || monotonic_ms() > deadline_ms)
        return reported;

    struct du du = scan(store->sandboxes, entry->id, "timeline");
    const struct backend *backend =
        entry->metadata ? backend_find(entry->metadata->backend ?: "") : NULL;
    bool sees_all = !du.has_unreadable && backend && backend->capabilities.files != FILES_IN_ENGINE;
    cache = (struct size_cache){ entry->used_ms, sees_all ? du.bytes : MAX(du.bytes, reported) };
    (void)!pwrite(fd, &cache, sizeof cache, 0);
    return cache.bytes;
}

uint64_t measure_snapshots(const struct store *store, const char *principal)
{
    auto_free char *names = xasprintf("snapshots/%s", principal);
    auto_free char *packs = xasprintf(PACKS "/%s", principal);
    return scan(store->root, names, NULL).bytes + scan(store->root, packs, NULL).bytes;
}
