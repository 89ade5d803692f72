#include "audit/sqlite.h"

#include <sqlite3.h>

#include "base/memory.h"
#include "os/fd.h"

#define BUSY_MS 5000

static int fail_with_sqlite(sqlite3 *database, struct error *err)
{
    return fail(err, ERR_UNAVAILABLE,
                "Cannot use %s: %s. Make room on its disk or, if it is damaged, move it away.",
                sqlite3_db_filename(database, "main") ?: "the database", sqlite3_errmsg(database));
}

static int execute(sqlite3 *database, const char *sql, struct error *err)
{
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK
               ? 0
               : fail_with_sqlite(database, err);
}

static void bind_members(sqlite3_stmt *statement, const json_t *object)
{
    for (int i = 1; i <= sqlite3_bind_parameter_count(statement); i++) {
        const json_t *value =
            json_object_get(object, sqlite3_bind_parameter_name(statement, i) + 1);
        if (json_is_integer(value))
            sqlite3_bind_int64(statement, i, json_integer_value(value));
        else if (json_is_real(value))
            sqlite3_bind_double(statement, i, json_real_value(value));
        else
            sqlite3_bind_text(statement, i, json_string_value(value), -1, SQLITE_STATIC);
    }
}

static json_t *read_column(sqlite3_stmt *statement, int index)
{
    switch (sqlite3_column_type(statement, index)) {
    case SQLITE_NULL:
        return json_null();
    case SQLITE_INTEGER:
        return json_integer(sqlite3_column_int64(statement, index));
    case SQLITE_FLOAT:
        return json_real(sqlite3_column_double(statement, index));
    default:
        return json_from_text((const char *)sqlite3_column_text(statement, index) ?: "");
    }
}

static int run_statement(sqlite3_stmt *statement, const json_t *parameters,
                         void (*visit)(void *ctx, json_t *row), void *ctx, struct error *err)
{
    int status;
    sqlite3_reset(statement);
    bind_members(statement, parameters);
    while ((status = sqlite3_step(statement)) == SQLITE_ROW && visit) {
        json_auto_t *row = json_object();
        for (int i = 0; i < sqlite3_column_count(statement); i++)
            json_object_set_new(row, sqlite3_column_name(statement, i), read_column(statement, i));
        visit(ctx, row);
    }
    return status == SQLITE_DONE ? 0 : fail_with_sqlite(sqlite3_db_handle(statement), err);
}

static void finalizep(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}
#define auto_statement __attribute__((cleanup(finalizep)))

int database_run(sqlite3 *database, const char *sql, const json_t *parameters,
                 void (*visit)(void *ctx, json_t *row), void *ctx, struct error *err)
{
    auto_statement sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) != SQLITE_OK)
        return fail_with_sqlite(database, err);
    return run_statement(statement, parameters, visit, ctx, err);
}

int database_run_each(sqlite3 *database, const char *sql, const json_t *objects, struct error *err)
{
    auto_statement sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) != SQLITE_OK)
        return fail_with_sqlite(database, err);
    for (size_t i = 0; i < json_array_size(objects); i++)
        if (run_statement(statement, json_array_get(objects, i), NULL, NULL, err) < 0)
            return -1;
    return 0;
}

int database_begin(sqlite3 *database, struct error *err)
{
    return execute(database, "BEGIN IMMEDIATE", err);
}

int database_commit(sqlite3 *database, struct error *err)
{
    return execute(database, "COMMIT", err);
}

int database_flush(sqlite3 *database, struct error *err)
{
    return execute(database, "PRAGMA wal_checkpoint(PASSIVE)", err);
}

static void take_version(void *version, json_t *row)
{
    *(uint64_t *)version = json_get_count(row, "user_version", 0);
}

/* Returns 1 if the database has its tables, 0 if it is new, or -1. */
static int check_version(sqlite3 *database, const struct database_format *format, struct error *err)
{
    uint64_t version = 0;
    if (database_run(database, "PRAGMA user_version", NULL, take_version, &version, err) < 0)
        return -1;
    if (version > (uint64_t)format->version)
        return fail(err, ERR_UNAVAILABLE,
                    "%s was written by a newer sandpit. Upgrade, or use another --state-dir.",
                    sqlite3_db_filename(database, "main"));
    return version > 0;
}

/* A new database holds nothing yet that is worth an fsync. */
static int create_tables(sqlite3 *database, const struct database_format *format, struct error *err)
{
    auto_free char *steps = xasprintf("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; BEGIN; "
                                      "%s; PRAGMA user_version = %d; COMMIT",
                                      format->schema, format->version);
    return execute(database, steps, err);
}

static int prepare(sqlite3 *database, const struct database_format *format, struct error *err)
{
    sqlite3_busy_timeout(database, BUSY_MS);
    int found = check_version(database, format, err);
    if (found < 0 || (found == 0 && create_tables(database, format, err) < 0))
        return -1;
    return execute(database, "PRAGMA synchronous = NORMAL", err);
}

/* Creates the file with mode 0600, which SQLite copies to its -wal and -shm files; its own default
 * is world-readable. Any such files that exist belong to a database that was moved away, and that a
 * server may still have open. */
static void create_if_absent(int directory, const char *file)
{
    auto_free char *journal = xasprintf("%s-wal", file), *index = xasprintf("%s-shm", file);
    if (mknodat(directory, file, S_IFREG | 0600, 0) < 0)
        return;
    unlinkat(directory, journal, 0);
    unlinkat(directory, index, 0);
}

sqlite3 *database_open(const struct store *store, const struct database_format *format,
                       struct error *err)
{
    create_if_absent(store->root, format->file);
    auto_free char *path = xasprintf("%s/%s", store->path, format->file);
    if (access(path, R_OK | W_OK) < 0) {
        error_set(err, ERR_UNAVAILABLE,
                  "Cannot open %s: %m. Check the state directory's owner and free space.", path);
        return NULL;
    }
    sqlite3 *database = NULL;
    int result = sqlite3_open_v2(path, &database, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK
                     ? prepare(database, format, err)
                     : fail_with_sqlite(database, err);
    if (result < 0)
        database_close(database);
    return result < 0 ? NULL : database;
}

void database_close(sqlite3 *database)
{
    sqlite3_close(database);
}

void database_close_if_moved(sqlite3 **database)
{
    int has_moved = 0;
    if (*database)
        sqlite3_file_control(*database, "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
    if (!has_moved)
        return;
    /* The latest rows are still in the write-ahead log, under the old name. */
    sqlite3_wal_checkpoint_v2(*database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    database_close(*database);
    *database = NULL;
}
