/* An operation's entry in the audit log, and its count in the metrics. */
#pragma once

#include "api/core/api.h"

struct manager;

/* What the audit log says that a request was. Only `name` is required, and it must outlast the
 * operation. */
struct call_description {
    const char *name;   /* of the tool or command */
    const char *detail; /* built with call_detail_append */
    const char *job_id;
    json_t *code; /* a JSON string, so that a long one can be hashed off the loop without a copy */
};

/* Appends "name=value". The credentials and query of a URL are left out, since they may hold a
 * token of no known format. */
void call_detail_append(struct buffer *detail, const char *name, const char *value, bool is_url);

/* The rest is for operation.c. All zeroes is a log that records nothing. */
struct call_log {
    const char *name;
    struct manager *manager;
    json_t *entry; /* NULL if calls are not audited */
    uint64_t began_ns;
};

void call_log_open(struct call_log *log, const struct client *client,
                   const struct call_description *call);

/* Sets a column of the entry. A NULL or empty value changes nothing. */
void call_log_set(struct call_log *log, const char *column, const char *value);

/* Records the call as under way. A call that is refused skips this. */
void call_log_begin(struct call_log *log);

/* `err` may be NULL. Afterwards the log records nothing more. */
void call_log_end(struct call_log *log, const char *outcome, const struct error *err,
                  uint64_t masked);
