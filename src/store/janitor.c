#include "store/janitor.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "store/defaults.h"
#include "store/replaced.h"
#include "store/snapshots.h"
#include "tree/remove.h"

#define HOUR_MS ((uint64_t)3600 * 1000)
#define LONGEST_ROUND_MS ((uint64_t)600 * 1000)
#define SHORTEST_ROUND_MS 250
/* The sandboxes of a server that has just been killed are still dying during the first round. */
#define SECOND_ROUND_MS 1000

static uint64_t time_to_keep(const struct janitor *janitor, const json_t *record)
{
    if (json_get_flag(record, "temporary"))
        return 0;
    bool killed = streq(json_get_string(record, "ended", ""), "kill");
    bool nameless = !json_get_string(record, "name", NULL);
    return killed && nameless ? MIN(janitor->retention_ms, NAMELESS_RETENTION_MS)
                              : janitor->retention_ms;
}

/* A record that cannot be read may be a newer version's, and is never due. */
static bool is_due(const struct janitor *janitor, const char *id, struct error *err)
{
    uint64_t used_ms;
    json_auto_t *record = store_peek(janitor->store, id, &used_ms, err);
    return record && ms_since(used_ms) >= time_to_keep(janitor, record);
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
    struct error err = { 0 };
    struct stored stored;
    if (!is_due(janitor, id, &err)) {
        if (err.code == ERR_NOT_FOUND && !store_discard_if_stray_spare(janitor->store, id))
            remove_if_stillborn(janitor, id);
        return;
    }
    if (store_claim(janitor->store, NULL, id, &stored, &err) < 0)
        return;
    if (is_due(janitor, id, &err)) { /* it may have been used since the first look */
        janitor->unlogged = janitor->unlogged ?: json_object();
        json_object_del(stored.record, "env");
        json_object_set(janitor->unlogged, id, stored.record);
        store_discard(janitor->store, &stored);
        janitor->removed.sandboxes++;
    }
    store_release(&stored);
}

static void expire_all(struct janitor *janitor)
{
    auto_dir DIR *listing = open_listing(janitor->store->root, "sandboxes");
    for (struct dirent *entry; listing && !janitor->cancelled && (entry = next_entry(listing));)
        if (id_is_valid(entry->d_name, SANDBOX_ID_PREFIX))
            expire_one(janitor, entry->d_name);
    defaults_prune(janitor->store);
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
            json_get_count(each, "idle_ms", 0) >= janitor->retention_ms &&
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
    replaced_expire(janitor->store, janitor->retention_ms, true, &janitor->cancelled);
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
                  uint64_t retention_ms, size_t (*tidy)(struct janitor *), struct audit *audit)
{
    *janitor = (struct janitor){
        .loop = loop, .store = store, .retention_ms = retention_ms, .tidy = tidy, .audit = audit
    };
    uv_timer_init(loop, &janitor->rounds);
}

void janitor_start_rounds(struct janitor *janitor)
{
    uint64_t interval = MAX(MIN(janitor->retention_ms / 2, LONGEST_ROUND_MS), SHORTEST_ROUND_MS);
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
