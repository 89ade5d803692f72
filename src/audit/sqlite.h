/* A SQLite database in the state directory, with rows as JSON objects. Everything here blocks. */
#pragma once

#include "store/store.h"

struct sqlite3;

struct database_format {
    const char *file;
    int version;
    const char *schema;
};

/* Creates the database if necessary. Only one process may call this at a time. */
struct sqlite3 *database_open(const struct store *store, const struct database_format *format,
                              struct error *err);
void database_close(struct sqlite3 *database); /* takes NULL */

/* Closes the database if its file was deleted or renamed, as nobody would read further writes.
 * `*database` may be NULL. */
void database_close_if_moved(struct sqlite3 **database);

/* The members of `parameters` are the statement's :parameters. `visit` borrows each row. Either may
 * be NULL. */
int database_run(struct sqlite3 *database, const char *sql, const json_t *parameters,
                 void (*visit)(void *ctx, json_t *row), void *ctx, struct error *err);

/* Runs the statement once for each object in an array. */
int database_run_each(struct sqlite3 *database, const char *sql, const json_t *objects,
                      struct error *err);

/* After a failure between the two, close the database. */
int database_begin(struct sqlite3 *database, struct error *err);
int database_commit(struct sqlite3 *database, struct error *err);

/* Makes the commits so far durable. */
int database_flush(struct sqlite3 *database, struct error *err);
