#include "audit/audit_db.h"

#include "audit/spool.h"
#include "audit/sqlite.h"
#include "base/clock.h"
#include "base/memory.h"

#define MAX_ROWS 2000000
#define PRUNE_EVERY_ROWS 100000
#define HOUR_MS ((uint64_t)3600 * 1000)
#define FOLLOW_BACKLOG "20"

static const char schema[] =
    "CREATE TABLE log (serial INTEGER PRIMARY KEY AUTOINCREMENT, time_us INTEGER, writer TEXT,"
    " kind TEXT, sandbox_id TEXT, name TEXT, principal TEXT, reason TEXT,"
    " host TEXT, port INTEGER, address TEXT, verdict TEXT, rule TEXT, bytes_out INTEGER,"
    " bytes_in INTEGER, tool TEXT, detail TEXT, process_id TEXT, outcome TEXT, duration_us INTEGER,"
    " code_sha256 TEXT, code TEXT, findings TEXT, masked INTEGER, event TEXT,"
    " UNIQUE (time_us, writer));"
    "CREATE TABLE usage (day TEXT, writer TEXT, launch INTEGER, sandbox_id TEXT, principal TEXT,"
    " backend TEXT, wall_ms INTEGER, cpu_ms INTEGER, peak_kib INTEGER, calls INTEGER,"
    " bytes_out INTEGER, cost REAL, PRIMARY KEY (day, writer, launch)) WITHOUT ROWID";

static const struct database_format format = { AUDIT_DB_FILE, AUDIT_DB_VERSION, schema };

/* An entry that is recorded again updates the columns that it has. A call that ends gets a new
 * serial number, so that `audit --follow` shows it again. */
#define UPDATE(column) ", " #column " = coalesce(:" #column ", " #column ")"
// clang-format off
static const char insert_entry[] =
    "INSERT INTO log VALUES (NULL, :time_us, :writer, :kind, :sandbox_id, :name, :principal,"
    " :reason, :host, :port, :address, :verdict, :rule, :bytes_out, :bytes_in, :tool, :detail,"
    " :process_id, :outcome, :duration_us, :code_sha256, :code, :findings, :masked, :event)"
    " ON CONFLICT (time_us, writer) DO UPDATE SET serial ="
    " iif(outcome IS NULL AND :outcome IS NOT NULL, (SELECT max(serial) + 1 FROM log), serial)"
    UPDATE(sandbox_id) UPDATE(name) UPDATE(reason) UPDATE(bytes_out) UPDATE(bytes_in)
    UPDATE(process_id) UPDATE(outcome) UPDATE(duration_us) UPDATE(code_sha256) UPDATE(findings)
    UPDATE(masked);
// clang-format on

static const char insert_usage[] =
    "INSERT OR REPLACE INTO usage VALUES (date(:day_s, 'unixepoch'), :writer, :launch, :sandbox_id,"
    " :principal, :backend, :wall_ms, :cpu_ms, :peak_kib, :calls, :bytes_out, :cost)";

static int open_database(struct audit_db *db, struct error *err)
{
    database_close_if_moved(&db->database);
    if (db->database)
        return 0;
    db->last_followed = 0;
    db->database = database_open(db->store, &format, err);
    return db->database ? 0 : -1;
}

static int insert_spooled(void *ctx, const char *writer, json_t *spooled, struct error *err)
{
    struct audit_db *db = ctx;
    json_auto_t *entries = json_array(), *usage = json_array(), *name = json_from_text(writer);
    json_t *each, *last = NULL;
    size_t i;
    json_array_foreach (spooled, i, each) {
        json_object_set(each, "writer", name);
        if (json_object_get(each, "launch"))
            json_array_append(usage, each);
        else if (json_equal(json_object_get(each, "time_us"), json_object_get(last, "time_us")))
            json_object_update(last, each); /* a quick call's start and end need only one row */
        else
            json_array_append(entries, last = each);
    }
    db->written_since += json_array_size(entries);
    if (database_begin(db->database, err) < 0 ||
        database_run_each(db->database, insert_entry, entries, err) < 0 ||
        database_run_each(db->database, insert_usage, usage, err) < 0)
        return -1;
    return database_commit(db->database, err);
}

static int flush(void *db, struct error *err)
{
    return database_flush(((struct audit_db *)db)->database, err);
}

uint64_t audit_db_prune_every_ms(const struct audit_db *db)
{
    return MAX(MIN(db->retention.ms / 2, HOUR_MS), 1000);
}

static void take_row(void *into, json_t *row)
{
    json_object_update(into, row);
}

/* The database remembers the longest explicit --retention, so that a process without the flag does
 * not delete entries that another was told to keep. */
static int find_retention(struct audit_db *db, uint64_t *ms, struct error *err)
{
    static const char create[] = "CREATE TABLE IF NOT EXISTS retention (ms INTEGER PRIMARY KEY)";
    static const char remember[] = "INSERT OR IGNORE INTO retention VALUES (:ms)";
    static const char longest[] = "SELECT max(ms) AS ms FROM retention";
    json_auto_t *row = json_pack("{s:I}", "ms", (json_int_t)db->retention.ms);
    const char *statement = db->retention.is_explicit ? remember : longest;
    if (database_run(db->database, create, NULL, NULL, NULL, err) < 0 ||
        database_run(db->database, statement, row, take_row, row, err) < 0)
        return -1;
    *ms = MAX(json_get_count(row, "ms", 0), db->retention.ms);
    return 0;
}

static int prune(struct audit_db *db, struct error *err)
{
    static const char old_entries[] =
        "DELETE FROM log WHERE time_us < max(:oldest_us, coalesce("
        "(SELECT time_us FROM log ORDER BY 1 DESC LIMIT 1 OFFSET :rows), 0))";
    static const char old_usage[] = "DELETE FROM usage WHERE day < date('now', '-400 days')";
    uint64_t now = clock_ms(CLOCK_REALTIME);
    if (db->retention.ms == KEEP_FOR_EVER ||
        (now - db->pruned_ms < audit_db_prune_every_ms(db) && db->written_since < PRUNE_EVERY_ROWS))
        return 0;
    db->pruned_ms = now;
    db->written_since = 0;
    uint64_t retention_ms;
    if (find_retention(db, &retention_ms, err) < 0)
        return -1;
    json_auto_t *bounds =
        json_pack("{s:I, s:i}", "oldest_us", (json_int_t)(now - MIN(now, retention_ms)) * 1000,
                  "rows", MAX_ROWS);
    if (database_run(db->database, old_entries, bounds, NULL, NULL, err) < 0)
        return -1;
    return database_run(db->database, old_usage, NULL, NULL, NULL, err);
}

int audit_db_collect(struct audit_db *db, struct error *err)
{
    __attribute__((cleanup(spool_unlock))) int lock = spool_lock(db->store, err);
    if (lock >= 0 && open_database(db, err) == 0 &&
        spool_drain(lock, insert_spooled, flush, db, err) == 0 && prune(db, err) == 0)
        return 0;
    audit_db_close(db);
    return -1;
}

void audit_db_close(struct audit_db *db)
{
    database_close(db->database);
    db->database = NULL;
}

#define MATCHING                                                                          \
    " AND (:until_us IS NULL OR time_us < :until_us) AND (:kind IS NULL OR kind = :kind)" \
    " AND (:principal IS NULL OR principal = :principal)"                                 \
    " AND (:sandbox IS NULL OR :sandbox IN (sandbox_id, name))"                           \
    " AND (:verdict IS NULL OR verdict = :verdict)"

int audit_db_entries(struct audit_db *db, json_t *filter, row_fn *visit, void *ctx,
                     struct error *err)
{
    static const char select[] =
        "SELECT * FROM log WHERE time_us >= coalesce(:since_us, 0)" MATCHING " ORDER BY time_us";
    return database_run(db->database, select, filter, visit, ctx, err);
}

/* The unary `+` keeps SQLite from scanning the whole index on time_us. */
int audit_db_follow(struct audit_db *db, json_t *filter, row_fn *visit, void *ctx,
                    struct error *err)
{
    static const char select[] = "SELECT * FROM log WHERE serial > :after AND serial <= :last AND "
                                 "+time_us >= coalesce(:since_us, 0)" MATCHING " ORDER BY serial";
    static const char find_start[] =
        "SELECT min(serial) - 1 AS after FROM (SELECT serial FROM log WHERE true" MATCHING
        " ORDER BY serial DESC LIMIT " FOLLOW_BACKLOG ")";
    bool is_first = !json_object_get(filter, "last");
    if (database_run(db->database, "SELECT max(serial) AS last FROM log", NULL, take_row, filter,
                     err) < 0)
        return -1;
    uint64_t last = json_get_count(filter, "last", 0);
    if (is_first && !json_object_get(filter, "since_us")) {
        if (database_run(db->database, find_start, filter, take_row, filter, err) < 0)
            return -1;
        db->last_followed = json_get_count(filter, "after", last);
    }
    json_set_count(filter, "after", db->last_followed);
    db->last_followed = MAX(db->last_followed, last);
    return database_run(db->database, select, filter, visit, ctx, err);
}

int audit_db_usage(struct audit_db *db, const char *column, json_t *filter, row_fn *visit,
                   void *ctx, struct error *err)
{
    auto_free char *select = xasprintf(
        "SELECT %s AS key, count(DISTINCT sandbox_id) AS sandboxes, sum(wall_ms) AS wall_ms,"
        " sum(cpu_ms) AS cpu_ms, max(peak_kib) AS peak_kib, sum(calls) AS calls,"
        " sum(bytes_out) AS bytes_out, total(cost) AS cost FROM usage"
        " WHERE day >= coalesce(date(:since_us / 1000000, 'unixepoch'), '')"
        " AND (:until_us IS NULL OR day <= date(:until_us / 1000000 - 1, 'unixepoch'))"
        " AND (:principal IS NULL OR principal = :principal) AND writer IS NOT :not_by"
        " GROUP BY 1 ORDER BY 1",
        column);
    return database_run(db->database, select, filter, visit, ctx, err);
}

static json_t *rounded(double amount, double steps_in_one)
{
    return json_real((double)(int64_t)(MIN(amount, 1e9) * steps_in_one + 0.5) / steps_in_one);
}

json_t *usage_describe(const struct usage_totals *usage)
{
    return json_pack("{s:o, s:o, s:o, s:I, s:I, s:o}", "wall_s", json_seconds(usage->wall_ms),
                     "cpu_s", json_seconds(usage->cpu_ms), "peak_memory_mb",
                     rounded((double)usage->peak_kib / KIB, 10), "calls", (json_int_t)usage->calls,
                     "bytes_out", (json_int_t)usage->bytes_out, "cost",
                     rounded(MAX(usage->cost, 0), 1e9));
}
