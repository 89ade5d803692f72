#include "store/audit.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "store/database.h"

/* Past the first, nothing new may start. The rest is for what is under way. */
#define QUEUE_BUSY 4096
#define QUEUE_FULL 16384
#define PAUSE_MS 20
#define RETRY_MS 1000
#define MAX_ROWS 2000000
#define PRUNE_EVERY_MS 3600000
#define PRUNE_EVERY_ROWS 100000

static const char schema[] =
    "CREATE TABLE egress ("
    " time_us INTEGER, sandbox_id TEXT, name TEXT, principal TEXT, host TEXT, port INTEGER,"
    " address TEXT, verdict TEXT, rule TEXT, reason TEXT, bytes_out INTEGER, bytes_in INTEGER,"
    " PRIMARY KEY (time_us, sandbox_id)) WITHOUT ROWID";

static const struct database_format format = { AUDIT_FILE, AUDIT_VERSION, schema };

static int prune(struct audit *audit, struct error *err)
{
    uint64_t now = clock_ms(CLOCK_REALTIME);
    if (now - audit->pruned_ms < PRUNE_EVERY_MS && audit->written_since < PRUNE_EVERY_ROWS)
        return 0;
    audit->pruned_ms = now;
    audit->written_since = 0;
    json_auto_t *bounds =
        json_pack("[{s:I, s:i}]", "oldest_us",
                  (json_int_t)(now - MIN(now, audit->retention_ms)) * 1000, "rows", MAX_ROWS);
    return database_run(audit->database,
                        "DELETE FROM egress WHERE time_us < max(:oldest_us, coalesce("
                        "(SELECT time_us FROM egress ORDER BY 1 DESC LIMIT 1 OFFSET :rows), 0))",
                        bounds, NULL, NULL, err);
}

static void write_batch(uv_work_t *work)
{
    static const char insert[] =
        "INSERT OR REPLACE INTO egress VALUES (:time_us, :sandbox_id, :name, :principal, :host, "
        ":port, :address, :verdict, :rule, :reason, :bytes_out, :bytes_in)";
    struct audit *audit = container_of(work, struct audit, work);
    struct error *err = &audit->outcome;
    json_auto_t *rows = json_array();
    const char *key;
    json_t *entry;
    json_object_foreach (audit->batch, key, entry)
        json_array_append(rows, entry);
    audit->written_since += json_array_size(rows);

    err->code = 0;
    database_close_if_moved(&audit->database);
    audit->database = audit->database ?: database_open(audit->store, &format, true, err);
    if (audit->database && prune(audit, err) == 0 &&
        database_run_as_one(audit->database, insert, rows, err) == 0)
        return;
    database_close(audit->database);
    audit->database = NULL;
}

static void start_writing(struct audit *audit);

static void on_pause_over(uv_timer_t *timer)
{
    start_writing(container_of(timer, struct audit, pause));
}

static void after_writing(uv_work_t *work, int status)
{
    struct audit *audit = container_of(work, struct audit, work);
    json_auto_t *batch = audit->batch;
    audit->busy = false;
    if (audit->outcome.code && !audit->failure.code)
        log_line("%s No connection is allowed until then.", audit->outcome.message);
    audit->failure = audit->outcome;
    if (audit->failure.code)
        json_object_update_missing(audit->queue, batch);
    /* While it is closing, this does nothing, and audit_close writes the rest. */
    if (audit->failure.code || json_object_size(audit->queue) > 0)
        uv_timer_start(&audit->pause, on_pause_over, audit->failure.code ? RETRY_MS : PAUSE_MS, 0);
}

static void start_writing(struct audit *audit)
{
    if (audit->busy || uv_is_active((uv_handle_t *)&audit->pause))
        return;
    audit->busy = true;
    audit->batch = audit->queue;
    audit->queue = json_object();
    uv_queue_work(audit->loop, &audit->work, write_batch, after_writing);
}

void audit_init(struct audit *audit, uv_loop_t *loop, const struct store *store,
                uint64_t retention_ms)
{
    *audit = (struct audit){
        .loop = loop, .store = store, .retention_ms = retention_ms, .queue = json_object()
    };
    uv_timer_init(loop, &audit->pause);
}

void audit_prepare(struct audit *audit)
{
    start_writing(audit);
}

void audit_record(struct audit *audit, json_t *entry)
{
    if (!json_object_get(entry, "time_us")) {
        uv_timeval64_t now;
        uv_gettimeofday(&now);
        audit->last_us = MAX(audit->last_us + 1, now.tv_sec * 1000000 + now.tv_usec);
        json_set_count(entry, "time_us", (uint64_t)audit->last_us);
    }
    auto_free char *key = xasprintf("%" PRIu64, json_get_count(entry, "time_us", 0));
    if (json_object_size(audit->queue) < QUEUE_FULL)
        json_object_set_new(audit->queue, key, json_deep_copy(entry));
    else
        audit->lost++;
    start_writing(audit);
}

int audit_check(struct audit *audit, struct error *err)
{
    if (audit->failure.code)
        return fail(err, ERR_UNAVAILABLE,
                    "No connection is allowed while the audit log cannot be written. The server's "
                    "stderr tells the operator why.");
    if (json_object_size(audit->queue) >= QUEUE_BUSY)
        return fail(err, ERR_LIMIT,
                    "Connections come faster than the audit log is written. Try again shortly.");
    return 0;
}

void audit_wind_down(struct audit *audit)
{
    uv_close((uv_handle_t *)&audit->pause, NULL);
}

void audit_close(struct audit *audit)
{
    audit->batch = audit->queue;
    if (json_object_size(audit->batch) > 0)
        write_batch(&audit->work);
    uint64_t lost = audit->lost + (audit->outcome.code ? json_object_size(audit->batch) : 0);
    if (lost > 0)
        log_line("%" PRIu64 " entries could not be written to the audit log.", lost);
    database_close(audit->database);
    json_decref(audit->queue);
}

int audit_query(const struct store *store, const json_t *filter,
                void (*visit)(void *ctx, json_t *entry), void *ctx, struct error *err)
{
    static const char select[] = "SELECT * FROM egress WHERE time_us >= coalesce(:since_us, 0)"
                                 " AND (:until_us IS NULL OR time_us < :until_us)"
                                 " AND (:sandbox IS NULL OR :sandbox IN (sandbox_id, name))"
                                 " AND (:verdict IS NULL OR verdict = :verdict) ORDER BY time_us";
    struct sqlite3 *database = database_open(store, &format, false, err);
    if (!database)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    json_auto_t *once = json_pack("[O]", filter);
    int result = database_run(database, select, once, visit, ctx, err);
    database_close(database);
    return result;
}
