/* Applies the retention time and empties the trash, on one thread of the pool. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "audit/audit.h"

struct janitor {
    uv_loop_t *loop;
    const struct store *store;
    struct retention retention;
    size_t (*tidy)(struct janitor *janitor); /* removes what is left outside the state folder */
    struct audit *audit;
    json_t *unlogged; /* the records of those that it has removed, by id */
    struct {
        size_t sandboxes, snapshots, strays;
    } removed;

    uv_work_t work;
    uv_timer_t rounds;
    bool trash_wanted, expiry_wanted, tidy_wanted; /* of the next work in the pool */
    bool busy, expiring, tidying;                  /* what the present work does */
    atomic_bool cancelled;
};

void janitor_init(struct janitor *janitor, uv_loop_t *loop, const struct store *store,
                  struct retention retention, size_t (*tidy)(struct janitor *),
                  struct audit *audit);

/* One round, at once. It blocks. */
void janitor_do_round(struct janitor *janitor);

/* Applies the retention time now, and from time to time. */
void janitor_start_rounds(struct janitor *janitor);

void janitor_empty_trash(struct janitor *janitor);

/* The next emptying of the trash also tidies. */
void janitor_tidy(struct janitor *janitor);

/* What has been asked for is still done, and keeps the loop running. */
void janitor_close(struct janitor *janitor);

/* Gives up what has been asked for too. The next server finishes it. */
void janitor_cancel(struct janitor *janitor);
