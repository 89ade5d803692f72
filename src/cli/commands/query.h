/* What `audit` and `usage` share: their filter, and the way to the database. */
#pragma once

#include "cli/options/settings.h"

/* Adds the principal and the times. A date with no zone is local time, unless `is_utc`. */
int query_read_filter(const struct query *asked, bool is_utc, json_t *filter, struct error *err);

/* Collects what is spooled, and then calls `ask`. Returns the exit code. */
int query_run(const struct settings *settings,
              int (*ask)(void *ctx, struct audit_db *db, struct error *err), void *ctx);
