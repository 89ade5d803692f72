/* The Nix store also holds copies of the user's source trees and generated configuration files, so
 * it is never mounted whole. Each program on PATH gets its closure: the store paths that it refers
 * to, directly or not, according to Nix's database. */
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>

#include "backends/backend.h"
#include "backends/native/discover/toolchain.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

static const char closure_query[] =
    "WITH RECURSIVE closure(id) AS (SELECT id FROM ValidPaths WHERE path = ? UNION "
    "SELECT reference FROM Refs JOIN closure ON referrer = closure.id) "
    "SELECT path FROM ValidPaths JOIN closure USING (id)";

/* Without write access to its directory, SQLite can open a database in WAL mode only while
 * another process has it open. Otherwise there is no log to miss, and `immutable` is right. */
static sqlite3_stmt *prepare_query(const char *store)
{
    static const char *const modes[] = { "mode=ro", "immutable=1" };
    for (size_t i = 0; i < ARRAY_LEN(modes); i++) {
        auto_buffer struct buffer uri = { 0 };
        buffer_puts(&uri, "file:");
        append_percent_encoded(&uri, store);
        buffer_printf(&uri, "/../var/nix/db/db.sqlite?%s", modes[i]);
        sqlite3 *database = NULL;
        sqlite3_stmt *query = NULL;
        if (sqlite3_open_v2(uri.data, &database, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL) ==
                SQLITE_OK &&
            sqlite3_prepare_v2(database, closure_query, -1, &query, NULL) == SQLITE_OK)
            return query;
        sqlite3_close(database);
    }
    return NULL;
}

static bool is_below(const char *path, const char *store)
{
    return path && path_is_within(path, store) && !streq(path, store);
}

static bool expose_closure(struct search *search, sqlite3_stmt *query, const char *store,
                           const char *package)
{
    size_t count = search->mount_plan->count;
    sqlite3_reset(query);
    sqlite3_bind_text(query, 1, package, -1, SQLITE_TRANSIENT);
    int status = SQLITE_ROW;
    while (!search_is_full(search) && (status = sqlite3_step(query)) == SQLITE_ROW) {
        const char *path = (const char *)sqlite3_column_text(query, 0);
        if (is_below(path, store))
            expose_path(search, path);
    }
    if (status == SQLITE_DONE && search_is_visible(search, package))
        return true;
    search_undo(search, count);
    return false;
}

/* A profile's link may pass through other profiles, of which only that directory is needed. */
static void expose_links(struct search *search, const char *store, const char *program)
{
    char current[PATH_MAX];
    snprintf(current, sizeof current, "%s", program);
    for (int hops = 0; hops < MAX_LINKS; hops++) {
        char target[PATH_MAX] = "";
        if (readlink(current, target, sizeof target - 1) < 0)
            return;
        auto_free char *directory = path_parent(target), *real = realpath(directory, NULL);
        if (!is_below(directory, store) || !is_below(real, store))
            return;
        expose_path(search, directory);
        expose_path(search, real);
        memcpy(current, target, sizeof current);
    }
}

/* `tried` records for each package whether its closure was exposed. Nix's own programs are left
 * out: their closure is large, and they cannot work without the store and its daemon. */
static bool expose_with_closure(struct search *search, sqlite3_stmt *query, const char *store,
                                const char *program, json_t *tried)
{
    auto_free char *package = realpath(program, NULL);
    if (!is_below(package, store) || streq(basename(package), "nix"))
        return true;
    *strchrnul(package + strlen(store) + 1, '/') = '\0';
    if (!json_object_get(tried, package))
        json_object_set_new_nocheck(tried, package,
                                    json_boolean(expose_closure(search, query, store, package)));
    if (!json_is_true(json_object_get(tried, package)))
        return false;
    size_t count = search->mount_plan->count;
    expose_links(search, store, program);
    if (!search_is_full(search))
        return true;
    search_undo(search, count);
    return false;
}

const char *expose_nix(struct search *search, struct match *match)
{
    auto_free char *store = realpath(match->root, NULL), *bin = realpath(match->directory, NULL);
    if (!store || !is_below(bin, store))
        return REASON_UNRESOLVED;
    const char *reason = search_check(search, store, bin);
    if (reason)
        return reason;
    sqlite3_stmt *query = prepare_query(store);
    if (!query)
        return "Nix's database, which lists what each program needs, cannot be read";

    /* In a profile, `bin` holds only links. A package's own is mounted with its closure. */
    auto_glob glob_t programs = glob_in(bin, "*");
    struct stat status;
    bool has_only_links = true;
    for (size_t i = 0; i < programs.gl_pathc; i++)
        has_only_links &= lstat(programs.gl_pathv[i], &status) == 0 && S_ISLNK(status.st_mode);
    if (has_only_links)
        expose_path(search, bin);

    auto_buffer struct buffer missing = { 0 };
    json_auto_t *tried = json_object();
    for (size_t i = 0; i < programs.gl_pathc; i++)
        if (!expose_with_closure(search, query, store, programs.gl_pathv[i], tried))
            append_to_list(&missing, basename(programs.gl_pathv[i]));
    sqlite3 *database = sqlite3_db_handle(query);
    sqlite3_finalize(query);
    sqlite3_close(database);

    if (missing.length > 0)
        backend_add_check(search->checks, "Nix", VERDICT_WARN,
                          "Some programs in %s were skipped, as their closures are unknown or need "
                          "too many mounts: %.300s. --mount %s shows the whole store.",
                          bin, missing.data, store);
    match->bin = xstrdup(bin);
    return NULL;
}
