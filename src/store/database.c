#include "store/database.h"

#include <sqlite3.h>

#include "base/fd.h"
#include "base/memory.h"

#define BUSY_MS 5000
#define RETRY_MS 10

static int fail_in(sqlite3 *database, struct error *err)
{
    return fail(err, ERR_UNAVAILABLE,
                "Cannot use %s: %s. Make room on its disk or, if it is damaged, move it away.",
                sqlite3_db_filename(database, "main") ?: "the database", sqlite3_errmsg(database));
}

static int execute(sqlite3 *database, const char *sql, struct error *err)
{
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail_in(database, err);
}

static void bind_members(sqlite3_stmt *statement, const json_t *object)
{
    for (int i = 1; i <= sqlite3_bind_parameter_count(statement); i++) {
        const json_t *value =
            json_object_get(object, sqlite3_bind_parameter_name(statement, i) + 1);
        if (json_is_integer(value))
            sqlite3_bind_int64(statement, i, json_integer_value(value));
        else
            sqlite3_bind_text(statement, i, json_string_value(value), -1, SQLITE_STATIC);
    }
}

static json_t *read_row(sqlite3_stmt *statement)
{
    json_t *row = json_object();
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        int type = sqlite3_column_type(statement, i);
        json_t *value = type == SQLITE_NULL ? json_null()
                        : type == SQLITE_INTEGER
                            ? json_integer(sqlite3_column_int64(statement, i))
                            : json_from_text((const char *)sqlite3_column_text(statement, i) ?: "");
        json_object_set_new(row, sqlite3_column_name(statement, i), value);
    }
    return row;
}

int database_run(sqlite3 *database, const char *sql, const json_t *objects,
                 void (*visit)(void *ctx, json_t *row), void *ctx, struct error *err)
{
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) != SQLITE_OK)
        return fail_in(database, err);
    int status = SQLITE_DONE;
    for (size_t i = 0; status == SQLITE_DONE && i < json_array_size(objects); i++) {
        sqlite3_reset(statement);
        bind_members(statement, json_array_get(objects, i));
        while ((status = sqlite3_step(statement)) == SQLITE_ROW && visit) {
            json_auto_t *row = read_row(statement);
            visit(ctx, row);
        }
    }
    int result = status == SQLITE_DONE ? 0 : fail_in(database, err);
    sqlite3_finalize(statement);
    return result;
}

int database_run_as_one(sqlite3 *database, const char *sql, const json_t *objects,
                        struct error *err)
{
    if (execute(database, "BEGIN IMMEDIATE", err) < 0 ||
        database_run(database, sql, objects, NULL, NULL, err) < 0)
        return -1;
    return execute(database, "COMMIT", err);
}

static void take_version(void *version, json_t *row)
{
    *(uint64_t *)version = json_get_count(row, "user_version", 0);
}

/* 1 if it is of this version, and 0 if it is new. */
static int check_version(sqlite3 *database, const struct database_format *format, struct error *err)
{
    uint64_t version = 0;
    json_auto_t *once = json_pack("[{}]");
    if (database_run(database, "PRAGMA user_version", once, take_version, &version, err) < 0)
        return -1;
    if (version > (uint64_t)format->version)
        return fail(err, ERR_UNAVAILABLE,
                    "%s was written by a newer sandpit. Upgrade, or use another --state-dir.",
                    sqlite3_db_filename(database, "main"));
    return version > 0;
}

/* Several servers may do this at once. A new one holds nothing yet that is worth an fsync. */
static int create_tables(sqlite3 *database, const struct database_format *format, struct error *err)
{
    execute(database, "PRAGMA synchronous = OFF", err);
    for (int waited = 0; waited < BUSY_MS; waited += sqlite3_sleep(RETRY_MS))
        if (sqlite3_exec(database, "PRAGMA journal_mode = WAL", NULL, NULL, NULL) != SQLITE_BUSY)
            break;
    int found =
        execute(database, "BEGIN IMMEDIATE", err) < 0 ? -1 : check_version(database, format, err);
    auto_free char *steps =
        xasprintf("%s; PRAGMA user_version = %d; COMMIT", format->schema, format->version);
    return found < 0 ? -1 : execute(database, found ? "COMMIT" : steps, err);
}

static int prepare(sqlite3 *database, const struct database_format *format, bool create,
                   struct error *err)
{
    sqlite3_busy_timeout(database, BUSY_MS);
    int found = check_version(database, format, err);
    if (found == 0 && !create)
        return fail(err, ERR_NOT_FOUND, "%s is empty.", format->file);
    if (found < 0 || (found == 0 && create_tables(database, format, err) < 0))
        return -1;
    return execute(database, "PRAGMA synchronous = NORMAL", err);
}

sqlite3 *database_open(const struct store *store, const struct database_format *format, bool create,
                       struct error *err)
{
    /* SQLite would let others read it. Its companion files take this one's mode. */
    if (create)
        mknodat(store->root, format->file, S_IFREG | 0600, 0);
    auto_free char *path = xasprintf("%s/%s", store->path, format->file);
    if (access(path, R_OK | W_OK) < 0) {
        error_set(err, errno == ENOENT && !create ? ERR_NOT_FOUND : ERR_UNAVAILABLE,
                  "Cannot open %s: %m. Check the state folder's owner, and the room on its disk.",
                  path);
        return NULL;
    }
    sqlite3 *database = NULL;
    int result = sqlite3_open_v2(path, &database, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK
                     ? prepare(database, format, create, err)
                     : fail_in(database, err);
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
    /* Its latest rows are still in a journal under the old name. */
    sqlite3_wal_checkpoint_v2(*database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    database_close(*database);
    *database = NULL;
}
