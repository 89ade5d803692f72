/* The audit database, which every server of a state directory shares: the log, and what sandboxes
 * have used. docs/operators.md gives its fields. Everything here blocks. */
#pragma once

#include "store/retention.h"
#include "store/store.h"

#define AUDIT_DB_FILE "audit.db"
#define AUDIT_DB_VERSION 1

/* Initialise with `store` and `retention`. The database is opened at its first use. */
struct audit_db {
    const struct store *store;
    struct retention retention;
    struct sqlite3 *database;
    uint64_t pruned_ms, written_since;
    uint64_t last_followed;
};

/* Moves spooled entries into the database, and deletes old ones. Call it before any query. */
int audit_db_collect(struct audit_db *db, struct error *err);
void audit_db_close(struct audit_db *db);

/* How often the log is pruned while it is in use. */
uint64_t audit_db_prune_every_ms(const struct audit_db *db);

typedef void row_fn(void *ctx, json_t *row);

/* `filter` may have "kind", "principal", "sandbox", "verdict", "since_us" and "until_us". */
int audit_db_entries(struct audit_db *db, json_t *filter, row_fn *visit, void *ctx,
                     struct error *err);

/* The same for entries that have come or ended since it was last called. At first those are the
 * latest few, unless the filter has a time to start from. */
int audit_db_follow(struct audit_db *db, json_t *filter, row_fn *visit, void *ctx,
                    struct error *err);

/* Sums usage by a column, which each row has as "key". `filter` may have "principal", "since_us",
 * "until_us", and a writer to leave out as "not_by". */
int audit_db_usage(struct audit_db *db, const char *column, json_t *filter, row_fn *visit,
                   void *ctx, struct error *err);

/* Usage is stored in whole, small units. This is how it is shown. */
json_t *usage_describe(const struct usage_totals *usage);
