/* The audit log: a SQLite database in the state folder, which every server there writes to.
 * docs/network.md gives its format. */
#pragma once

#include <uv.h>

#include "store/store.h"

#define AUDIT_FILE "audit.db"
#define AUDIT_VERSION 1

/* Writing. The loop only queues entries, and the pool writes them. */
struct audit {
    uv_loop_t *loop;
    const struct store *store;
    uint64_t retention_ms;
    int64_t last_us;

    json_t *queue; /* by time */
    uint64_t lost;
    struct error failure; /* of the last write */
    bool busy;
    uv_timer_t pause; /* between writes */

    /* The pool's, while it is busy. */
    uv_work_t work;
    json_t *batch;
    struct error outcome;
    struct sqlite3 *database;
    uint64_t pruned_ms, written_since;
};

void audit_init(struct audit *audit, uv_loop_t *loop, const struct store *store,
                uint64_t retention_ms);

/* Opens the database now, so that a fault is known before the first entry. */
void audit_prepare(struct audit *audit);

/* An entry's members are the table's columns. It gets its time when it is first recorded, and to
 * record it again replaces it. */
void audit_record(struct audit *audit, json_t *entry);

/* Fails while entries cannot be written, or not fast enough. */
int audit_check(struct audit *audit, struct error *err);

/* To let the loop run out, and once it has. */
void audit_wind_down(struct audit *audit);
void audit_close(struct audit *audit);

/* Reading. It blocks. `filter` may have "sandbox", "verdict", "since_us" and "until_us". */
int audit_query(const struct store *store, const json_t *filter,
                void (*visit)(void *ctx, json_t *entry), void *ctx, struct error *err);
