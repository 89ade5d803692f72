/* A SQLite database in the state folder, with rows as JSON objects. Everything here blocks. */
#pragma once

#include "store/store.h"

struct sqlite3;

struct database_format {
    const char *file;
    int version;
    const char *schema;
};

/* Without `create`, one that does not exist yet is `not_found`. */
struct sqlite3 *database_open(const struct store *store, const struct database_format *format,
                              bool create, struct error *err);
void database_close(struct sqlite3 *database); /* takes NULL */

/* Once its file is deleted or renamed, nobody would read what is written. It may be NULL already.
 */
void database_close_if_moved(struct sqlite3 **database);

/* Runs the statement once for each object, whose members are its :parameters. `visit` is optional,
 * and borrows each row. */
int database_run(struct sqlite3 *database, const char *sql, const json_t *objects,
                 void (*visit)(void *ctx, json_t *row), void *ctx, struct error *err);

/* The same in one transaction. After a failure, close the database. */
int database_run_as_one(struct sqlite3 *database, const char *sql, const json_t *objects,
                        struct error *err);
