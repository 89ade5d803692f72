/* The garbage collector: removes what is past its retention time or was left by a killed server,
 * and empties the trash. It works on one thread of the pool at a time. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "store/retention.h"
#include "store/store.h"

struct gc;

struct gc_events {
    /* Removes what backends have left outside the state directory, and returns how many things that
     * was. It runs on the thread pool. */
    size_t (*remove_orphans)(struct gc *gc);
    /* Reports a sandbox that a round has removed. It runs on the loop. */
    void (*removed)(struct gc *gc, const char *id, const struct sandbox_metadata *metadata,
                    const char *reason);
    /* A round has filled `projects_due`. It runs on the loop, and may be NULL. */
    void (*found_projects)(struct gc *gc);
};

/* A stopped sandbox whose project must be looked at; see sandbox/project_expiry.h. */
struct due_project {
    char id[ID_SIZE], principal[STORE_MAX_NAME + 1];
    uint64_t used_ms;
    bool expires; /* otherwise an apply of it was interrupted */
};

enum gc_task {
    GC_TRASH = 1 << 0,
    GC_ORPHANS = 1 << 1,
    GC_EXPIRY = 1 << 2,
};

struct gc {
    const struct store *store;
    struct retention retention;
    const struct gc_events *events;
    struct {
        size_t sandboxes, snapshots, orphans;
    } removed;
    struct buffer unreported; /* removals that `removed` has not been called for */
    /* Of struct due_project: the last round's, and those of the round under way. */
    struct buffer projects_due, projects_found;

    uv_work_t work;
    uv_timer_t rounds;
    unsigned wanted, running; /* sets of gc_task */
    atomic_bool cancelled;
};

void gc_init(struct gc *gc, uv_loop_t *loop, const struct store *store, struct retention retention,
             const struct gc_events *events);

/* Does every task once. It blocks. */
void gc_do_round(struct gc *gc);

/* Does every task now, and from time to time. */
void gc_start_rounds(struct gc *gc);

void gc_expire_now(struct gc *gc);
void gc_empty_trash(struct gc *gc);

/* Also removes orphans, for when a sandbox had files outside the state directory. */
void gc_empty_trash_and_orphans(struct gc *gc);

/* Ends the rounds. Tasks that are already wanted still run, and keep the loop alive. */
void gc_close(struct gc *gc);

/* Call it once the loop has run out. */
void gc_clear(struct gc *gc);

/* Abandons those tasks too. The next server finishes them. */
void gc_cancel(struct gc *gc);
