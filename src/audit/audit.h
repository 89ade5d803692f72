/* Writes the audit log. The loop appends each entry to a spool file, which is quick and survives
 * SIGKILL. A thread of the pool collects the spools of all processes into the database. */
#pragma once

#include <uv.h>

#include "audit/audit_db.h"
#include "audit/spool.h"
#include "redact/redaction.h"

enum audit_level {
    AUDIT_CONNECTIONS,
    AUDIT_CALLS, /* and lifecycle events */
    AUDIT_CODE,
};

struct audit_options {
    enum audit_level level;
    struct retention retention;
    const struct redactor *redactor;
    bool is_brief; /* a short command, which leaves its few entries in the spool */
};

struct audit {
    struct audit_options options;
    struct spool spool;
    int64_t last_us;
    size_t waiting; /* bytes that have been spooled and not collected */
    uint64_t lost;
    struct error spooling, collecting; /* the last outcome of each */
    bool busy;
    uv_timer_t collect_timer;

    /* By principal, what other processes' sandboxes have used on the day `used_on_day`. NULL until
     * audit_watch_usage. */
    json_t *used_elsewhere;
    uint64_t used_on_day;

    /* Owned by the thread pool while `busy` is set. */
    uv_work_t work;
    struct audit_db db;
    struct {
        size_t bytes;
        json_t *used;
        uint64_t day;
        struct error outcome;
    } round;
};

void audit_init(struct audit *audit, uv_loop_t *loop, const struct store *store,
                const struct audit_options *options);

/* Opens the database now, so that a fault is known before the first entry. */
void audit_prepare(struct audit *audit);

/* Collects and prunes at once. It blocks, so do not call it while the loop runs. */
void audit_collect(struct audit *audit);

/* Fills `used_elsewhere`, which blocks, and from then on keeps it fresh. */
void audit_watch_usage(struct audit *audit);

/* An entry's members are the table's columns. It gets its time when it is first recorded.
 * Recording it again updates the same row. */
void audit_record(struct audit *audit, json_t *entry);

/* Starts an entry of kind "call" or "lifecycle". Returns NULL if those are not logged. */
json_t *audit_new_entry(struct audit *audit, const char *kind, const char *principal);

/* The steps of a call's entry. `code` is a string, or NULL. audit_begin records the call as in
 * progress, and is optional. */
void audit_add_code(struct audit *audit, json_t *entry, json_t *code);
void audit_begin(struct audit *audit, json_t *entry);
void audit_end(struct audit *audit, json_t *entry, const char *outcome);

/* Logs an event in a sandbox's life. `reason` may be NULL. */
void audit_event(struct audit *audit, const char *id, const struct sandbox_metadata *metadata,
                 const char *event, const char *reason);

/* Call it before allowing a connection. Fails while entries cannot be written, or not fast
 * enough. */
int audit_check(struct audit *audit, struct error *err);

/* audit_wind_down lets the loop end. Call audit_close, which blocks, once it has. */
void audit_wind_down(struct audit *audit);
void audit_close(struct audit *audit);
