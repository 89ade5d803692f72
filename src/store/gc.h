/* Applies the retention time and empties the trash, on one thread of the pool. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "audit/audit.h"

struct gc {
    uv_loop_t *loop;
    const struct store *store;
    struct retention retention;
    size_t (*tidy)(struct gc *gc); /* removes what is left outside the state folder */
    struct audit *audit;
    json_t *unlogged; /* the records of those that it has removed, by id */
    struct {
        size_t sandboxes, snapshots, strays;
    } removed;

    uv_work_t work;
    uv_timer_t rounds;
    bool trash_wanted, expiry_wanted, tidy_wanted; /* of the next work in the pool */
    bool busy, expiring, gc_context;               /* what the present work does */
    atomic_bool cancelled;
};

void gc_init(struct gc *gc, uv_loop_t *loop, const struct store *store, struct retention retention,
             size_t (*tidy)(struct gc *), struct audit *audit);

/* One round, at once. It blocks. */
void gc_do_round(struct gc *gc);

/* Applies the retention time now, and from time to time. */
void gc_start_rounds(struct gc *gc);

void gc_empty_trash(struct gc *gc);

/* The next emptying of the trash also tidies. */
void gc_tidy(struct gc *gc);

/* What has been asked for is still done, and keeps the loop running. */
void gc_close(struct gc *gc);

/* Gives up what has been asked for too. The next server finishes it. */
void gc_cancel(struct gc *gc);
