#include "store/gc.h"

#include <stdio.h>

#include "archive/remove.h"
#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"
#include "os/subids.h"
#include "store/control_socket.h"
#include "store/last_default.h"
#include "store/outbox.h"
#include "store/packs.h"
#include "store/project.h"
#include "store/removed.h"
#include "store/replaced.h"
#include "store/shared_parts.h"
#include "store/snapshot_draft.h"

#define ALL_TASKS (GC_TRASH | GC_ORPHANS | GC_EXPIRY)
#define HOUR_MS ((uint64_t)3600 * 1000)
#define LONGEST_ROUND_MS ((uint64_t)600 * 1000)
#define SHORTEST_ROUND_MS 250
/* If a server was killed just before this one started, its sandboxes outlive the first round. */
#define SECOND_ROUND_MS 1000

struct expiry {
    const struct gc *gc;
    struct sandbox_metadata *metadata; /* as it was last read */
    uint64_t used_ms;
    bool needs_patch; /* it would be due, but for its project */
    struct error err;
};

struct removal {
    char id[ID_SIZE];
    struct sandbox_metadata *metadata;
};

/* A record that cannot be read may be a newer version's, and is never due. */
static bool is_due(const char *id, void *ctx)
{
    struct expiry *expiry = ctx;
    metadata_unref(expiry->metadata);
    expiry->metadata = store_peek(expiry->gc->store, id, &expiry->used_ms, &expiry->err);
    if (!expiry->metadata) /* a warm sandbox that is not locked was left by a killed server */
        return store_is_warm(expiry->gc->store, id);
    const struct sandbox_metadata *metadata = expiry->metadata;
    bool is_old = ms_since(expiry->used_ms) >= retention_of(&expiry->gc->retention, metadata);
    if (!metadata->project.host_path || metadata->is_temporary)
        return is_old;
    expiry->needs_patch = is_old && !metadata->patch_is_kept;
    return metadata->patch_is_kept;
}

static void note_project(struct gc *gc, const char *id, const struct expiry *expiry)
{
    const struct sandbox_metadata *metadata = expiry->metadata;
    struct due_project due = { .used_ms = expiry->used_ms, .expires = expiry->needs_patch };
    if (!metadata || !metadata->project.host_path ||
        !store_name_is_valid(metadata->principal ?: "") ||
        !(due.expires || project_has_unfinished_apply(gc->store, id)))
        return;
    snprintf(due.id, sizeof due.id, "%s", id);
    snprintf(due.principal, sizeof due.principal, "%s", metadata->principal);
    buffer_append(&gc->projects_found, &due, sizeof due);
}

/* Removes a directory whose server died before it had written the record or any files. */
static void remove_if_incomplete(const struct gc *gc, const char *id)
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
    auto_metadata struct sandbox_metadata *metadata = expiry.metadata;
    if (!is_removed && expiry.err.code == ERR_NOT_FOUND)
        remove_if_incomplete(gc, id);
    if (!is_removed)
        note_project(gc, id, &expiry);
    if (!is_removed || !metadata)
        return;

    if (metadata->is_temporary) /* it held no work, so its name must not say that files expired */
        store_drop_name(gc->store, id, metadata);
    json_object_clear(metadata->env); /* it can be large, and a round can remove many */
    struct removal removal = { .metadata = metadata_ref(metadata) };
    snprintf(removal.id, sizeof removal.id, "%s", id);
    buffer_append(&gc->unreported, &removal, sizeof removal);
    gc->removed.sandboxes++;
}

static void expire_all(struct gc *gc)
{
    auto_dir DIR *listing = open_listing(gc->store->root, "sandboxes");
    for (struct dirent *entry; listing && !gc->cancelled && (entry = next_entry(listing));)
        if (id_is_valid(entry->d_name, SANDBOX_ID_PREFIX))
            expire_one(gc, entry->d_name);
    last_default_prune(gc->store);
    store_prune_names(gc->store);
    removed_prune(gc->store);
    control_socket_sweep(gc->store);
}

/* A snapshot that was saved without a name is called by its sandbox's id. It expires once that
 * sandbox is gone and it has been unused for the retention time. Named snapshots never expire. */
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
    project_sweep(gc->store, snapshots);
}

static int remove_tree(int dir, const char *name)
{
    tree_remove(dir, name, NULL);
    return 0;
}

/* What is left after the first attempt may belong to the user's subordinate ids. */
static void remove_from_trash(const struct gc *gc, int trash, const char *name)
{
    tree_remove(trash, name, &gc->cancelled);
    if (!gc->cancelled && faccessat(trash, name, F_OK, 0) == 0)
        subids_run(remove_tree, trash, name, &gc->cancelled);
}

static void empty_trash(const struct gc *gc)
{
    auto_dir DIR *trash = open_listing(gc->store->root, "trash");
    for (struct dirent *entry; trash && !gc->cancelled && (entry = next_entry(trash));)
        if (unlinkat(dirfd(trash), entry->d_name, 0) < 0)
            remove_from_trash(gc, dirfd(trash), entry->d_name);
}

static void run_tasks(uv_work_t *work)
{
    struct gc *gc = container_of(work, struct gc, work);
    if (gc->running & GC_EXPIRY) {
        expire_all(gc);
        expire_snapshots(gc);
        replaced_expire(gc->store, gc->retention.ms, gc->retention.is_explicit, &gc->cancelled);
        outbox_expire(&(struct outbox){ gc->store, gc->retention }, &gc->cancelled);
    }
    if (gc->running & GC_EXPIRY)
        packs_sweep(gc->store);
    shared_parts_sweep(gc->store);
    empty_trash(gc);
    if (gc->running & GC_ORPHANS)
        gc->removed.orphans += gc->events->remove_orphans(gc);
}

static void start(struct gc *gc, unsigned tasks);

static void after_tasks(uv_work_t *work, int status)
{
    struct gc *gc = container_of(work, struct gc, work);
    auto_buffer struct buffer unreported = buffer_take(&gc->unreported);
    const struct removal *removals = (const void *)unreported.data;
    for (size_t i = 0; i < unreported.length / sizeof *removals; i++) {
        auto_metadata struct sandbox_metadata *metadata = removals[i].metadata;
        gc->events->removed(gc, removals[i].id, metadata,
                            metadata->is_temporary ? "left by a killed server" : "--retention");
    }
    if (gc->running & GC_EXPIRY) {
        buffer_clear(&gc->projects_due);
        gc->projects_due = buffer_take(&gc->projects_found);
    }
    gc->running = 0;
    if (gc->events->found_projects)
        gc->events->found_projects(gc);
    start(gc, 0);
}

static void start(struct gc *gc, unsigned tasks)
{
    gc->wanted |= tasks;
    if (gc->running || !gc->wanted || gc->cancelled)
        return;
    gc->running = gc->wanted;
    gc->wanted = 0;
    uv_queue_work(gc->rounds.loop, &gc->work, run_tasks, after_tasks);
}

void gc_do_round(struct gc *gc)
{
    gc->running = ALL_TASKS;
    run_tasks(&gc->work);
    after_tasks(&gc->work, 0);
}

void gc_init(struct gc *gc, uv_loop_t *loop, const struct store *store, struct retention retention,
             const struct gc_events *events)
{
    *gc = (struct gc){ .store = store, .retention = retention, .events = events };
    uv_timer_init(loop, &gc->rounds);
}

static void on_round(uv_timer_t *timer)
{
    start(container_of(timer, struct gc, rounds), ALL_TASKS);
}

void gc_start_rounds(struct gc *gc)
{
    uint64_t interval = MAX(MIN(gc->retention.ms / 2, LONGEST_ROUND_MS), SHORTEST_ROUND_MS);
    start(gc, ALL_TASKS);
    uv_timer_start(&gc->rounds, on_round, MIN(interval, SECOND_ROUND_MS), interval);
}

void gc_expire_now(struct gc *gc)
{
    start(gc, ALL_TASKS);
}

void gc_empty_trash(struct gc *gc)
{
    start(gc, GC_TRASH);
}

void gc_empty_trash_and_orphans(struct gc *gc)
{
    start(gc, GC_TRASH | GC_ORPHANS);
}

void gc_close(struct gc *gc)
{
    uv_close((uv_handle_t *)&gc->rounds, NULL);
}

void gc_clear(struct gc *gc)
{
    buffer_clear(&gc->projects_due);
}

void gc_cancel(struct gc *gc)
{
    gc->cancelled = true;
}
