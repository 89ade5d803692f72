#include "sandbox/usage/disk_quota.h"

#include <inttypes.h>

#include "base/clock.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/usage/measure.h"

#define WATCH_EVERY_MS 1000
/* Other processes change the store too. */
#define STORE_STALE_MS 10000
#define STORE_SCAN_MS 5000

struct waiter {
    void (*done)(void *ctx);
    void *ctx;
};

struct stored_sizes {
    json_t *sandboxes; /* {ID: BYTES} */
    uint64_t snapshots;
};

struct disk_account {
    struct manager *manager;
    char *principal;
    struct stored_sizes stored, scanned; /* the second is the thread pool's */
    uint64_t scanned_ms, refreshed_ms;   /* the first is 0 if `stored` is known to be stale */

    size_t unfinished;           /* parts of the refresh under way */
    struct buffer waiters, next; /* for that refresh, and for the one after it */
    uv_work_t scan;
    LIST_ENTRY(disk_account) link;
};

static uint64_t quota_of(const struct manager *manager)
{
    return manager->options.quotas.disk_mb * MIB;
}

static struct disk_account *account_of(struct manager *manager, const char *principal)
{
    struct disk_account *account;
    LIST_FOREACH (account, &manager->disk_accounts, link)
        if (streq(account->principal, principal))
            return account;
    account = xmalloc(sizeof *account);
    *account = (struct disk_account){ .manager = manager, .principal = xstrdup(principal) };
    LIST_INSERT_HEAD(&manager->disk_accounts, account, link);
    return account;
}

static bool counts_toward(const struct disk_account *account, const struct sandbox *box)
{
    return metadata_is_owned_by(box->metadata, account->principal) &&
           box->stop_reason != STOP_DELETE && !box->successor;
}

static uint64_t total_used(const struct disk_account *account)
{
    uint64_t total = account->stored.snapshots;
    const char *id;
    json_t *bytes;
    json_object_foreach (account->stored.sandboxes, id, bytes)
        if (!sandbox_find(account->manager, id))
            total += (uint64_t)json_integer_value(bytes);
    for (struct sandbox *box = sandbox_first(account->manager); box; box = sandbox_next(box))
        if (counts_toward(account, box))
            total += box->metadata->disk_bytes;
    return total;
}

/* A share is in whole MB, so that small changes need no message, and is never 0, which means no
 * quota. */
static void send_share(struct sandbox *box, uint64_t used)
{
    uint64_t quota = quota_of(box->manager), others = used - MIN(used, box->metadata->disk_bytes);
    uint64_t share = quota == 0 ? 0 : MAX((quota - MIN(others, quota) + MIB / 2) / MIB * MIB, MIB);
    if (share == box->disk_quota || !sandbox_is_live(box))
        return;
    box->disk_quota = share;
    sandbox_request(box,
                    &(struct request_spec){ .op = "set_disk_quota",
                                            .args = json_pack("{s:I}", "bytes", (json_int_t)share),
                                            .done = request_ignore_reply });
}

void disk_quota_apply(struct sandbox *box)
{
    if (quota_of(box->manager) > 0)
        send_share(box, total_used(account_of(box->manager, box->metadata->principal)));
}

/* Refreshing */

static void start_refresh(struct disk_account *account);

static void on_part_done(void *ctx)
{
    struct disk_account *account = ctx;
    if (account->unfinished > 1) {
        account->unfinished--;
        return;
    }
    uint64_t used = total_used(account);
    for (struct sandbox *box = sandbox_first(account->manager); box; box = sandbox_next(box))
        if (counts_toward(account, box))
            send_share(box, used);
    /* A callback may ask for another refresh, which must wait until all of these have run. */
    auto_buffer struct buffer waiters = buffer_take(&account->waiters);
    const struct waiter *each = (const void *)waiters.data;
    for (size_t i = 0; i < waiters.length / sizeof *each; i++)
        each[i].done(each[i].ctx);
    account->unfinished = 0;
    if (account->next.length > 0)
        start_refresh(account);
}

static void scan_store(uv_work_t *work)
{
    struct disk_account *account = container_of(work, struct disk_account, scan);
    const struct store *store = &account->manager->store;
    struct store_listing listing = store_list(store, account->principal);
    uint64_t deadline_ms = monotonic_ms() + STORE_SCAN_MS;
    account->scanned =
        (struct stored_sizes){ json_object(), measure_snapshots(store, account->principal) };
    for (size_t i = 0; i < listing.count; i++)
        json_set_count(account->scanned.sandboxes, listing.entries[i].id,
                       measure_stored(store, &listing.entries[i], deadline_ms));
    store_listing_clear(&listing);
}

static void skip_scan(uv_work_t *work)
{
}

static void on_store_scanned(uv_work_t *work, int status)
{
    struct disk_account *account = container_of(work, struct disk_account, scan);
    if (account->scanned.sandboxes) {
        json_decref(account->stored.sandboxes);
        account->stored = account->scanned;
        account->scanned.sandboxes = NULL;
    }
    on_part_done(account);
}

/* Near the quota the store is always measured, so that a `sandpit rm` counts at once. Without a
 * scan, the trip through the thread pool still makes the callbacks come from the loop. */
static void start_refresh(struct disk_account *account)
{
    struct manager *manager = account->manager;
    uint64_t now = account->refreshed_ms = uv_now(manager->loop);
    bool must_scan = account->scanned_ms == 0 || now - account->scanned_ms > STORE_STALE_MS ||
                     total_used(account) > quota_of(manager) / 2;
    if (must_scan)
        account->scanned_ms = now;
    account->waiters = buffer_take(&account->next);
    account->unfinished = 1;
    for (struct sandbox *box = sandbox_first(manager); box; box = sandbox_next(box))
        if (counts_toward(account, box) && measure_refresh(box, on_part_done, account))
            account->unfinished++;
    uv_queue_work(manager->loop, &account->scan, must_scan ? scan_store : skip_scan,
                  on_store_scanned);
}

bool disk_quota_refresh(struct manager *manager, const char *principal, void (*done)(void *ctx),
                        void *ctx)
{
    if (quota_of(manager) == 0)
        return false;
    struct disk_account *account = account_of(manager, principal);
    buffer_append(&account->next, &(struct waiter){ done, ctx }, sizeof(struct waiter));
    if (account->unfinished == 0)
        start_refresh(account);
    return true;
}

void disk_quota_watch(struct sandbox *box)
{
    struct manager *manager = box->manager;
    if (quota_of(manager) == 0)
        send_share(box, 0);
    if (quota_of(manager) == 0 || !box->metadata->principal || !sandbox_is_live(box))
        return;
    struct disk_account *account = account_of(manager, box->metadata->principal);
    if (account->unfinished == 0 && uv_now(manager->loop) - account->refreshed_ms >= WATCH_EVERY_MS)
        start_refresh(account);
}

void disk_quota_invalidate(struct manager *manager, const char *principal)
{
    if (quota_of(manager) > 0)
        account_of(manager, principal)->scanned_ms = 0;
}

uint64_t disk_quota_share_mb(const struct sandbox *box)
{
    return box->disk_quota / MIB < box->spec.limits.disk_mb ? box->disk_quota / MIB : 0;
}

int disk_quota_require(struct manager *manager, const char *principal, uint64_t bytes,
                       struct error *err)
{
    uint64_t quota = quota_of(manager);
    uint64_t used = quota > 0 ? total_used(account_of(manager, principal)) : 0;
    if (quota == 0 || used + bytes < quota)
        return 0;
    return fail(err, ERR_LIMIT,
                "Your sandboxes and snapshots use %" PRIu64 " of your %" PRIu64
                " MB (--quota-disk), and this needs about %" PRIu64
                " MB. Delete files or snapshots, or kill a sandbox with delete_files.",
                used / MIB, quota / MIB, bytes / MIB + 1);
}

void disk_quotas_clear(struct manager *manager)
{
    for (struct disk_account *account = LIST_FIRST(&manager->disk_accounts), *next; account;
         account = next) {
        next = LIST_NEXT(account, link);
        json_decref(account->stored.sandboxes);
        free(account->principal);
        free(account);
    }
}
