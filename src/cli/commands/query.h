/* Shared by `sandpit audit` and `sandpit usage`: parsing the filter, and opening the database. */
#pragma once

#include "cli/options/settings.h"

/* Adds the principal and the time range to `filter`. A date without a zone is local time, unless
 * `is_utc` is set. */
int query_read_filter(const struct query *asked, bool is_utc, json_t *filter, struct error *err);

/* Imports the spooled entries into the database, and then calls `ask`. Returns the exit code. */
int query_run(const struct settings *settings,
              int (*ask)(void *ctx, struct audit_db *db, struct error *err), void *ctx);
