#include "store/gc.h"

#include <stdio.h>

#include "archive/remove.h"
#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"
#include "store/last_default.h"
#include "store/replaced.h"
#include "store/snapshots.h"

#define HOUR_MS ((uint64_t)3600 * 1000)
#define LONGEST_ROUND_MS ((uint64_t)600 * 1000)
#define SHORTEST_ROUND_MS 250
/* The sandboxes of a server that has just been killed are still dying during the first round. */
#define SECOND_ROUND_MS 1000

struct expiry {
    const struct janitor *janitor;
    json_t *record; /* as it was last read */
    struct error err;
};

/* A record that cannot be read may be a newer version's, and is never due. */
static bool is_due(const char *id, void *ctx)
{
    struct expiry *expiry = ctx;
    uint64_t used_ms;
    json_decref(expiry->record);
    expiry->record = store_peek(expiry->janitor->store, id, &used_ms, &expiry->err);
    if (!expiry->record) /* a spare that is not locked was left by a killed server */
        return store_is_spare(expiry->janitor->store, id);
    return ms_since(used_ms) >= retention_of(&expiry->janitor->retention, expiry->record);
}

/* A server died before it had written the record, and so before there were any files. */
static void remove_if_stillborn(const struct janitor *janitor, const char *id)
{
    int sandboxes = janitor->store->sandboxes;
    auto_free char *files = xasprintf("%s/files", id);
    struct stat status;
    if (fstatat(sandboxes, id, &status, 0) == 0 && faccessat(sandboxes, files, F_OK, 0) < 0 &&
        ms_since(timespec_to_ms(status.st_mtim)) > HOUR_MS)
        tree_remove(sandboxes, id, &janitor->cancelled);
}

static void expire_one(struct janitor *janitor, const char *id)
{
    snapshot_discard_leftovers(janitor->store, id);
    struct expiry expiry = { .janitor = janitor };
    bool is_removed = store_expire(janitor->store, id, is_due, &expiry);
    json_auto_t *record = expiry.record;
    if (!is_removed && expiry.err.code == ERR_NOT_FOUND)
        remove_if_stillborn(janitor, id);
    if (!is_removed || !record)
        return;

    if (json_get_flag(record, "temporary")) /* it held no work, so nothing has expired */
        store_drop_name(janitor->store, id, record);
    janitor->unlogged = janitor->unlogged ?: json_object();
    json_object_del(record, "env");
    json_object_set(janitor->unlogged, id, record);
    janitor->removed.sandboxes++;
}

static void expire_all(struct janitor *janitor)
{
    auto_dir DIR *listing = open_listing(janitor->store->root, "sandboxes");
    for (struct dirent *entry; listing && !janitor->cancelled && (entry = next_entry(listing));)
        if (id_is_valid(entry->d_name, SANDBOX_ID_PREFIX))
            expire_one(janitor, entry->d_name);
    defaults_prune(janitor->store);
    store_prune_names(janitor->store);
}

/* One that was given no name has its sandbox's id, and lasts as long as that, or longer if it is
 * used. The others stay until they are deleted. */
static void expire_snapshots(struct janitor *janitor)
{
    struct error err;
    json_auto_t *snapshots = snapshot_list(janitor->store, NULL);
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *each = json_array_get(snapshots, i);
        const char *name = json_get_string(each, "name", "");
        const char *principal = json_get_string(each, "principal", "");
        if (streq(name, json_get_string(each, "sandbox_id", "")) &&
            json_get_count(each, "idle_ms", 0) >= janitor->retention.ms &&
            faccessat(janitor->store->sandboxes, name, F_OK, 0) < 0 &&
            snapshot_delete(janitor->store, principal, name, &err) == 0)
            janitor->removed.snapshots++;
    }
}

static void empty_trash(const struct janitor *janitor)
{
    auto_dir DIR *trash = open_listing(janitor->store->root, "trash");
    for (struct dirent *entry; trash && !janitor->cancelled && (entry = next_entry(trash));)
        if (unlinkat(dirfd(trash), entry->d_name, 0) < 0)
            tree_remove(dirfd(trash), entry->d_name, &janitor->cancelled);
}

static void do_round(struct janitor *janitor)
{
    expire_all(janitor);
    expire_snapshots(janitor);
    replaced_expire(janitor->store, janitor->retention.ms, janitor->retention.is_explicit,
                    &janitor->cancelled);
    empty_trash(janitor);
    janitor->removed.strays += janitor->tidy(janitor);
}

static void log_removals(struct janitor *janitor)
{
    json_auto_t *records = janitor->unlogged;
    const char *id;
    json_t *record;
    janitor->unlogged = NULL;
    json_object_foreach (records, id, record)
        audit_event(janitor->audit, id, record, "removed",
                    json_get_flag(record, "temporary") ? "left by a killed server" : "--retention");
}

void janitor_do_round(struct janitor *janitor)
{
    do_round(janitor);
    log_removals(janitor);
}

static void work_in_pool(uv_work_t *work)
{
    struct janitor *janitor = container_of(work, struct janitor, work);
    if (janitor->expiring) {
        do_round(janitor);
        return;
    }
    empty_trash(janitor);
    if (janitor->tidying)
        janitor->tidy(janitor);
}

static void after_work(uv_work_t *work, int status);

static void start_if_wanted(struct janitor *janitor)
{
    if (janitor->busy || janitor->cancelled || !(janitor->trash_wanted || janitor->expiry_wanted))
        return;
    janitor->busy = true;
    janitor->expiring = janitor->expiry_wanted;
    janitor->tidying = janitor->tidy_wanted;
    janitor->trash_wanted = janitor->expiry_wanted = janitor->tidy_wanted = false;
    uv_queue_work(janitor->loop, &janitor->work, work_in_pool, after_work);
}

static void after_work(uv_work_t *work, int status)
{
    struct janitor *janitor = container_of(work, struct janitor, work);
    janitor->busy = false;
    log_removals(janitor);
    start_if_wanted(janitor);
}

static void on_round(uv_timer_t *timer)
{
    struct janitor *janitor = container_of(timer, struct janitor, rounds);
    janitor->expiry_wanted = true;
    start_if_wanted(janitor);
}

void janitor_init(struct janitor *janitor, uv_loop_t *loop, const struct store *store,
                  struct retention retention, size_t (*tidy)(struct janitor *), struct audit *audit)
{
    *janitor = (struct janitor){
        .loop = loop, .store = store, .retention = retention, .tidy = tidy, .audit = audit
    };
    uv_timer_init(loop, &janitor->rounds);
}

void janitor_start_rounds(struct janitor *janitor)
{
    uint64_t interval = MAX(MIN(janitor->retention.ms / 2, LONGEST_ROUND_MS), SHORTEST_ROUND_MS);
    on_round(&janitor->rounds);
    uv_timer_start(&janitor->rounds, on_round, MIN(interval, SECOND_ROUND_MS), interval);
}

void janitor_empty_trash(struct janitor *janitor)
{
    janitor->trash_wanted = true;
    start_if_wanted(janitor);
}

void janitor_tidy(struct janitor *janitor)
{
    janitor->tidy_wanted = true;
}

void janitor_close(struct janitor *janitor)
{
    uv_close((uv_handle_t *)&janitor->rounds, NULL);
}

void janitor_cancel(struct janitor *janitor)
{
    janitor->cancelled = true;
}
