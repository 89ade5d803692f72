/* What a sandbox uses. It is added up in its record, in the audit database by day, and against its
 * principal's quotas. */
#pragma once

#include <uv.h>

#include "base/json.h"

struct manager;
struct sandbox;

struct usage {
    uint64_t wall_ms, cpu_ms, calls, bytes_out;
    uint64_t peak_kib;
};

struct meter {
    struct usage now, settled; /* of this launch; the second has been added to the sums */
    json_t *row;               /* the day's, in the database; NULL while it is nobody's */
    uint64_t began_ms, logged_ms, saved_ms;
    uint64_t free_ms;             /* of its suspension, as far as that has been taken off */
    bool is_unlogged, is_unsaved; /* the row, or the record, lacks more than the time since */
};

/* One timer serves all of a server's. */
struct meters {
    uv_timer_t timer;
    uint64_t launches;
};

void meters_open(struct manager *manager);
void meters_close(struct manager *manager);

/* Call these when the sandbox gets an owner, and when its processes are gone. */
void meter_start(struct sandbox *box);
void meter_stop(struct sandbox *box);

/* When it has fallen back to another back end. */
void meter_move(struct sandbox *box);

void meter_count_call(struct sandbox *box);
void meter_count_bytes_out(struct sandbox *box, size_t length);
void meter_on_event(struct sandbox *box, const json_t *event);

/* Brings the "usage" of its record up to date. */
void meter_settle(struct sandbox *box);

/* The same, and writes it out. */
void meter_save(struct sandbox *box);
