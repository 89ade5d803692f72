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
    const struct gc *gc;
    json_t *record; /* as it was last read */
    struct error err;
};

/* A record that cannot be read may be a newer version's, and is never due. */
static bool is_due(const char *id, void *ctx)
{
    struct expiry *expiry = ctx;
    uint64_t used_ms;
    json_decref(expiry->record);
    expiry->record = store_peek(expiry->gc->store, id, &used_ms, &expiry->err);
    if (!expiry->record) /* a spare that is not locked was left by a killed server */
        return store_is_spare(expiry->gc->store, id);
    return ms_since(used_ms) >= retention_of(&expiry->gc->retention, expiry->record);
}

/* A server died before it had written the record, and so before there were any files. */
static void remove_if_stillborn(const struct gc *gc, const char *id)
{
    int sandboxes = gc->store->sandboxes;
    auto_free char *files = xasprintf("%s/files", id);
    struct stat status;
    if (fstatat(sandboxes, id, &status, 0) == 0 && faccessat(sandboxes, files, F_OK, 0) < 0 &&
        ms_since(timespec_to_ms(status.st_mtim)) > HOUR_MS)
        tree_remove(sandboxes, id, &gc->cancelled);
}

static void expire_one(struct gc *gc, const char *id)
{
    snapshot_discard_leftovers(gc->store, id);
    struct expiry expiry = { .gc = gc };
    bool is_removed = store_expire(gc->store, id, is_due, &expiry);
    json_auto_t *record = expiry.record;
    if (!is_removed && expiry.err.code == ERR_NOT_FOUND)
        remove_if_stillborn(gc, id);
    if (!is_removed || !record)
        return;

    if (json_get_flag(record, "temporary")) /* it held no work, so nothing has expired */
        store_drop_name(gc->store, id, record);
    gc->unlogged = gc->unlogged ?: json_object();
    json_object_del(record, "env");
    json_object_set(gc->unlogged, id, record);
    gc->removed.sandboxes++;
}

static void expire_all(struct gc *gc)
{
    auto_dir DIR *listing = open_listing(gc->store->root, "sandboxes");
    for (struct dirent *entry; listing && !gc->cancelled && (entry = next_entry(listing));)
        if (id_is_valid(entry->d_name, SANDBOX_ID_PREFIX))
            expire_one(gc, entry->d_name);
    defaults_prune(gc->store);
    store_prune_names(gc->store);
}

/* One that was given no name has its sandbox's id, and lasts as long as that, or longer if it is
 * used. The others stay until they are deleted. */
static void expire_snapshots(struct gc *gc)
{
    struct error err;
    json_auto_t *snapshots = snapshot_list(gc->store, NULL);
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const json_t *each = json_array_get(snapshots, i);
        const char *name = json_get_string(each, "name", "");
        const char *principal = json_get_string(each, "principal", "");
        if (streq(name, json_get_string(each, "sandbox_id", "")) &&
            json_get_count(each, "idle_ms", 0) >= gc->retention.ms &&
            faccessat(gc->store->sandboxes, name, F_OK, 0) < 0 &&
            snapshot_delete(gc->store, principal, name, &err) == 0)
            gc->removed.snapshots++;
    }
}

static void empty_trash(const struct gc *gc)
{
    auto_dir DIR *trash = open_listing(gc->store->root, "trash");
    for (struct dirent *entry; trash && !gc->cancelled && (entry = next_entry(trash));)
        if (unlinkat(dirfd(trash), entry->d_name, 0) < 0)
            tree_remove(dirfd(trash), entry->d_name, &gc->cancelled);
}

static void do_round(struct gc *gc)
{
    expire_all(gc);
    expire_snapshots(gc);
    replaced_expire(gc->store, gc->retention.ms, gc->retention.is_explicit, &gc->cancelled);
    empty_trash(gc);
    gc->removed.strays += gc->tidy(gc);
}

static void log_removals(struct gc *gc)
{
    json_auto_t *records = gc->unlogged;
    const char *id;
    json_t *record;
    gc->unlogged = NULL;
    json_object_foreach (records, id, record)
        audit_event(gc->audit, id, record, "removed",
                    json_get_flag(record, "temporary") ? "left by a killed server" : "--retention");
}

void gc_do_round(struct gc *gc)
{
    do_round(gc);
    log_removals(gc);
}

static void work_in_pool(uv_work_t *work)
{
    struct gc *gc = container_of(work, struct gc, work);
    if (gc->expiring) {
        do_round(gc);
        return;
    }
    empty_trash(gc);
    if (gc->gc_context)
        gc->tidy(gc);
}

static void after_work(uv_work_t *work, int status);

static void start_if_wanted(struct gc *gc)
{
    if (gc->busy || gc->cancelled || !(gc->trash_wanted || gc->expiry_wanted))
        return;
    gc->busy = true;
    gc->expiring = gc->expiry_wanted;
    gc->gc_context = gc->tidy_wanted;
    gc->trash_wanted = gc->expiry_wanted = gc->tidy_wanted = false;
    uv_queue_work(gc->loop, &gc->work, work_in_pool, after_work);
}

static void after_work(uv_work_t *work, int status)
{
    struct gc *gc = container_of(work, struct gc, work);
    gc->busy = false;
    log_removals(gc);
    start_if_wanted(gc);
}

static void on_round(uv_timer_t *timer)
{
    struct gc *gc = container_of(timer, struct gc, rounds);
    gc->expiry_wanted = true;
    start_if_wanted(gc);
}

void gc_init(struct gc *gc, uv_loop_t *loop, const struct store *store, struct retention retention,
             size_t (*tidy)(struct gc *), struct audit *audit)
{
    *gc = (struct gc){
        .loop = loop, .store = store, .retention = retention, .tidy = tidy, .audit = audit
    };
    uv_timer_init(loop, &gc->rounds);
}

void gc_start_rounds(struct gc *gc)
{
    uint64_t interval = MAX(MIN(gc->retention.ms / 2, LONGEST_ROUND_MS), SHORTEST_ROUND_MS);
    on_round(&gc->rounds);
    uv_timer_start(&gc->rounds, on_round, MIN(interval, SECOND_ROUND_MS), interval);
}

void gc_empty_trash(struct gc *gc)
{
    gc->trash_wanted = true;
    start_if_wanted(gc);
}

void gc_tidy(struct gc *gc)
{
    gc->tidy_wanted = true;
}

void gc_close(struct gc *gc)
{
    uv_close((uv_handle_t *)&gc->rounds, NULL);
}

void gc_cancel(struct gc *gc)
{
    gc->cancelled = true;
}
