/* The audit database, which every server of a state folder shares: the log, and what sandboxes have
 * used. docs/operators.md gives its fields. Everything here blocks. */
#pragma once

#include "store/retention.h"
#include "store/store.h"

#define AUDIT_DB_FILE "audit.db"
#define AUDIT_DB_VERSION 1

/* Set the first two members, and zero the rest. */
struct audit_db {
    const struct store *store;
    struct retention retention;
    struct sqlite3 *database;
    uint64_t pruned_ms, written_since;
    uint64_t last_followed;
};

/* Takes in what is spooled, and drops what is too old. The functions below come after it. */
int audit_db_collect(struct audit_db *book, struct error *err);
void audit_db_close(struct audit_db *book);

/* How often the log is pruned while it is in use. */
uint64_t audit_db_prune_every_ms(const struct audit_db *book);

typedef void row_fn(void *ctx, json_t *row);

/* `filter` may have "kind", "principal", "sandbox", "verdict", "since_us" and "until_us". */
int audit_db_entries(struct audit_db *book, json_t *filter, row_fn *visit, void *ctx,
                     struct error *err);

/* The same for entries that have come or ended since it was last called. At first those are the
 * latest few, unless the filter has a time to start from. */
int audit_db_follow(struct audit_db *book, json_t *filter, row_fn *visit, void *ctx,
                    struct error *err);

/* Sums usage by a column, which each row has as "key". `filter` may have "principal", "since_us",
 * "until_us", and a writer to leave out as "not_by". */
int audit_db_usage(struct audit_db *book, const char *column, json_t *filter, row_fn *visit,
                   void *ctx, struct error *err);

/* Usage is stored in whole, small units. This is how it is shown. */
json_t *usage_describe(const json_t *stored);
