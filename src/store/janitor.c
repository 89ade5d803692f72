#include "store/janitor.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "store/defaults.h"
#include "store/tree.h"

#define HOUR_MS ((uint64_t)3600 * 1000)
#define LONGEST_ROUND_MS ((uint64_t)600 * 1000)
#define SHORTEST_ROUND_MS 250

static uint64_t time_to_keep(const struct janitor *janitor, const json_t *record)
{
    if (json_get_flag(record, "temporary"))
        return 0;
    bool killed = streq(json_get_string(record, "ended", ""), "kill");
    bool nameless = !json_get_string(record, "name", NULL);
    return killed && nameless ? MIN(janitor->retention_ms, HOUR_MS) : janitor->retention_ms;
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

static void expire_one(const struct janitor *janitor, const char *id)
{
    struct error err = { 0 };
    struct stored stored;
    if (!is_due(janitor, id, &err)) {
        if (err.code == ERR_NOT_FOUND)
            remove_if_stillborn(janitor, id);
        return;
    }
    if (store_claim(janitor->store, NULL, id, &stored, &err) < 0)
        return;
    if (is_due(janitor, id, &err)) /* it may have been used since the first look */
        store_discard(janitor->store, &stored);
    store_release(&stored);
}

static void expire_all(const struct janitor *janitor)
{
    auto_dir DIR *listing = open_listing(janitor->store->root, "sandboxes");
    for (struct dirent *entry; listing && !janitor->cancelled && (entry = next_entry(listing));)
        if (id_is_valid(entry->d_name, SANDBOX_ID_PREFIX))
            expire_one(janitor, entry->d_name);
    defaults_prune(janitor->store);
}

static void work_in_pool(uv_work_t *work)
{
    struct janitor *janitor = container_of(work, struct janitor, work);
    if (janitor->expiring)
        expire_all(janitor);

    auto_dir DIR *trash = open_listing(janitor->store->root, "trash");
    for (struct dirent *entry; trash && !janitor->cancelled && (entry = next_entry(trash));)
        tree_remove(dirfd(trash), entry->d_name, &janitor->cancelled);
}

static void after_work(uv_work_t *work, int status);

static void start_if_wanted(struct janitor *janitor)
{
    if (janitor->busy || janitor->cancelled || !(janitor->trash_wanted || janitor->expiry_wanted))
        return;
    janitor->busy = true;
    janitor->expiring = janitor->expiry_wanted;
    janitor->trash_wanted = janitor->expiry_wanted = false;
    uv_queue_work(janitor->loop, &janitor->work, work_in_pool, after_work);
}

static void after_work(uv_work_t *work, int status)
{
    struct janitor *janitor = container_of(work, struct janitor, work);
    janitor->busy = false;
    start_if_wanted(janitor);
}

static void on_round(uv_timer_t *timer)
{
    struct janitor *janitor = container_of(timer, struct janitor, rounds);
    janitor->expiry_wanted = true;
    start_if_wanted(janitor);
}

void janitor_init(struct janitor *janitor, uv_loop_t *loop, const struct store *store,
                  uint64_t retention_ms)
{
    *janitor = (struct janitor){ .loop = loop, .store = store, .retention_ms = retention_ms };
    uv_timer_init(loop, &janitor->rounds);
}

void janitor_start_rounds(struct janitor *janitor)
{
    uint64_t interval = MAX(MIN(janitor->retention_ms / 2, LONGEST_ROUND_MS), SHORTEST_ROUND_MS);
    uv_timer_start(&janitor->rounds, on_round, 0, interval);
}

void janitor_empty_trash(struct janitor *janitor)
{
    janitor->trash_wanted = true;
    start_if_wanted(janitor);
}

void janitor_close(struct janitor *janitor)
{
    uv_close((uv_handle_t *)&janitor->rounds, NULL);
}

void janitor_cancel(struct janitor *janitor)
{
    janitor->cancelled = true;
}
