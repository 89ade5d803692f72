#include "audit/audit.h"

#include <inttypes.h>
#include <openssl/sha.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/utf8.h"

/* Limits on what is spooled but not yet in the database. Past the first, new connections are
 * refused. Past the second, entries are dropped. */
#define BACKLOG_BUSY (8 * MIB)
#define BACKLOG_FULL (64 * MIB)
#define COLLECT_DELAY_MS 250
#define RETRY_MS 1000
#define MAX_FILES_LEFT 64
#define MAX_CODE_KEPT (64 * KIB)
#define MAX_HASHED_ON_LOOP (256 * KIB)

/* Collecting */

static void take_usage(void *used, json_t *row)
{
    json_object_set(used, json_get_string(row, "key", ""), row);
}

static void collect(uv_work_t *work)
{
    struct audit *audit = container_of(work, struct audit, work);
    struct error *err = &audit->round.outcome;
    if (audit_db_collect(&audit->db, err) < 0)
        return;
    audit->round.day = today();
    json_auto_t *filter = json_pack("{s:I, s:s}", "since_us",
                                    (json_int_t)audit->round.day * (json_int_t)DAY_MS * 1000,
                                    "not_by", audit->spool.writer);
    if (!audit->round.used ||
        audit_db_usage(&audit->db, "principal", filter, take_usage, audit->round.used, err) == 0)
        err->code = 0;
}

static void begin_round(struct audit *audit)
{
    audit->busy = true;
    audit->round.bytes = audit->waiting;
    audit->round.used = audit->used_elsewhere ? json_object() : NULL;
}

static void note_outcome(struct error *last, const struct error *outcome)
{
    if (outcome->code && !last->code)
        log_line("%s No connection is allowed until then.", outcome->message);
    last->code = outcome->code;
}

static void end_round(struct audit *audit)
{
    json_auto_t *used = audit->round.used;
    audit->busy = false;
    note_outcome(&audit->collecting, &audit->round.outcome);
    if (audit->collecting.code)
        return;
    audit->waiting -= audit->round.bytes;
    audit->used_on_day = audit->round.day;
    json_object_clear(audit->used_elsewhere);
    json_object_update(audit->used_elsewhere, used);
}

static void on_collect_timer(uv_timer_t *timer);

/* After audit_wind_down the timer cannot start, and audit_close collects the rest. */
static void collect_within(struct audit *audit, uint64_t delay_ms)
{
    uv_timer_t *pause = &audit->collect_timer;
    if (!audit->busy &&
        (!uv_is_active((uv_handle_t *)pause) || uv_timer_get_due_in(pause) > delay_ms))
        uv_timer_start(pause, on_collect_timer, delay_ms, 0);
}

static void after_collecting(uv_work_t *work, int status)
{
    struct audit *audit = container_of(work, struct audit, work);
    end_round(audit);
    if (audit->collecting.code)
        collect_within(audit, RETRY_MS);
    else if (audit->waiting > 0 || audit->used_elsewhere)
        collect_within(audit, COLLECT_DELAY_MS);
    else
        collect_within(audit, audit_db_prune_every_ms(&audit->db));
}

static void on_collect_timer(uv_timer_t *timer)
{
    struct audit *audit = container_of(timer, struct audit, collect_timer);
    begin_round(audit);
    uv_queue_work(timer->loop, &audit->work, collect, after_collecting);
}

void audit_collect(struct audit *audit)
{
    begin_round(audit);
    collect(&audit->work);
    end_round(audit);
}

void audit_init(struct audit *audit, uv_loop_t *loop, const struct store *store,
                const struct audit_options *options)
{
    *audit = (struct audit){ .options = *options,
                             .db = { .store = store, .retention = options->retention } };
    spool_init(&audit->spool, store);
    uv_timer_init(loop, &audit->collect_timer);
    uv_unref((uv_handle_t *)&audit->collect_timer);
}

void audit_prepare(struct audit *audit)
{
    collect_within(audit, 0);
}

void audit_watch_usage(struct audit *audit)
{
    audit->used_elsewhere = json_object();
    audit_collect(audit);
    collect_within(audit, COLLECT_DELAY_MS);
}

/* Recording */

static int64_t now_us(void)
{
    uv_timeval64_t now;
    uv_gettimeofday(&now);
    return now.tv_sec * 1000000 + now.tv_usec;
}

/* An entry's time is its key, so no two entries of one writer may have the same. */
static json_t *next_time(struct audit *audit)
{
    audit->last_us = MAX(audit->last_us + 1, now_us());
    return json_integer(audit->last_us);
}

static void mask(const struct audit *audit, json_t *entry)
{
    static const char *const untrusted[] = { "name", "host", "reason", "detail", "process_id" };
    for (size_t i = 0; audit->options.redactor && i < ARRAY_LEN(untrusted); i++)
        json_object_set_new(entry, untrusted[i],
                            redact_json(audit->options.redactor,
                                        json_object_get(entry, untrusted[i]), SEARCH_TEXT, NULL));
}

void audit_record(struct audit *audit, json_t *entry)
{
    if (!json_object_get(entry, "time_us"))
        json_object_set_new(entry, "time_us", next_time(audit));
    mask(audit, entry);
    auto_buffer struct buffer line = { 0 };
    json_append_dump(&line, entry);
    buffer_puts(&line, "\n");

    struct error err;
    err.code = 0;
    if (audit->waiting < BACKLOG_FULL && spool_append(&audit->spool, &line, &err) == 0)
        audit->waiting += line.length;
    else
        audit->lost++;
    note_outcome(&audit->spooling, &err);
    collect_within(audit, audit->collecting.code ? RETRY_MS : COLLECT_DELAY_MS);
}

json_t *audit_new_entry(struct audit *audit, const char *kind, const char *principal)
{
    if (audit->options.level < AUDIT_CALLS)
        return NULL;
    json_t *entry = json_object();
    json_object_set_new(entry, "time_us", next_time(audit));
    json_set_string(entry, "kind", kind);
    json_set_string(entry, "principal", principal);
    return entry;
}

static void add_hash(json_t *entry, const json_t *code)
{
    unsigned char hash[SHA256_DIGEST_LENGTH];
    char digits[2 * sizeof hash];
    SHA256((const void *)json_string_value(code), json_string_length(code), hash);
    for (size_t i = 0; i < sizeof digits; i++)
        digits[i] = "0123456789abcdef"[hash[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    json_object_set_new(entry, "code_sha256", json_stringn(digits, sizeof digits));
}

struct hashing {
    uv_work_t work;
    struct audit *audit;
    json_t *entry, *code;
};

static void hash_in_pool(uv_work_t *work)
{
    struct hashing *hashing = container_of(work, struct hashing, work);
    add_hash(hashing->entry, hashing->code);
}

static void after_hashing(uv_work_t *work, int status)
{
    auto_free struct hashing *hashing = container_of(work, struct hashing, work);
    audit_record(hashing->audit, hashing->entry);
    json_decref(hashing->entry);
    json_decref(hashing->code);
}

static json_t *code_excerpt(const struct audit *audit, const json_t *code)
{
    const char *text = json_string_value(code);
    size_t length = MIN(json_string_length(code), 2 * MAX_CODE_KEPT);
    auto_buffer struct buffer kept = { 0 };
    auto_redaction struct redaction redaction =
        redaction_start(audit->options.redactor, text, length, SEARCH_TEXT);
    redaction_show(&redaction, 0, utf8_fit_start(text, length, MAX_CODE_KEPT), &kept, NULL);
    return json_from_bytes(kept.data, kept.length);
}

void audit_add_code(struct audit *audit, json_t *entry, json_t *code)
{
    if (code && audit->options.level == AUDIT_CODE)
        json_object_set_new(entry, "code", code_excerpt(audit, code));
    if (json_string_length(code) > MAX_HASHED_ON_LOOP) {
        struct hashing *hashing = xmalloc(sizeof *hashing);
        *hashing = (struct hashing){ .audit = audit,
                                     .entry = json_deep_copy(entry),
                                     .code = json_incref(code) };
        uv_queue_work(audit->collect_timer.loop, &hashing->work, hash_in_pool, after_hashing);
    } else if (code) {
        add_hash(entry, code);
    }
}

void audit_begin(struct audit *audit, json_t *entry)
{
    audit_record(audit, entry);
    json_object_del(entry, "detail");
    json_object_del(entry, "code_sha256");
    json_object_del(entry, "code");
}

void audit_end(struct audit *audit, json_t *entry, const char *outcome)
{
    int64_t took_us = now_us() - json_integer_value(json_object_get(entry, "time_us"));
    json_set_string(entry, "outcome", outcome);
    json_set_count(entry, "duration_us", (uint64_t)MAX(took_us, 0));
    audit_record(audit, entry);
}

void audit_event(struct audit *audit, const char *id, const struct sandbox_metadata *metadata,
                 const char *event, const char *reason)
{
    const char *principal = metadata->principal;
    json_auto_t *entry = principal ? audit_new_entry(audit, "lifecycle", principal) : NULL;
    if (!entry) /* a sandbox in the warm pool has no principal yet */
        return;
    json_set_string(entry, "sandbox_id", id);
    if (metadata->name)
        json_set_string(entry, "name", metadata->name);
    json_set_string(entry, "event", event);
    if (reason)
        json_set_string(entry, "reason", reason);
    audit_record(audit, entry);
}

int audit_check(struct audit *audit, struct error *err)
{
    if (audit->spooling.code || audit->collecting.code)
        return fail(err, ERR_UNAVAILABLE,
                    "No connection is allowed while the audit log cannot be written. The server's "
                    "stderr tells the operator why.");
    if (audit->waiting >= BACKLOG_BUSY)
        return fail(err, ERR_LIMIT,
                    "Connections come faster than the audit log is written. Try again shortly.");
    return 0;
}

void audit_wind_down(struct audit *audit)
{
    uv_close((uv_handle_t *)&audit->collect_timer, NULL);
}

static bool should_collect_at_close(const struct audit *audit)
{
    if (audit->options.is_brief)
        return spool_count(audit->spool.store) > MAX_FILES_LEFT;
    return audit->spool.file_count > 0 && !audit->collecting.code;
}

void audit_close(struct audit *audit)
{
    spool_close(&audit->spool);
    if (should_collect_at_close(audit))
        audit_collect(audit);
    if (audit->lost > 0)
        log_line("%" PRIu64 " entries could not be written to the audit log.", audit->lost);
    audit_db_close(&audit->db);
    json_decref(audit->used_elsewhere);
}
