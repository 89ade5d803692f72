#include "cli/commands/query.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/clock.h"

/* Parses an age such as "90s", "10m", "2 hours" or "7d". */
static bool parse_age(const char *text, int64_t *time_us)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = { { "seconds", 1 },
                  { "minutes", 60 },
                  { "hours", 3600 },
                  { "days", 86400 },
                  { "weeks", 604800 } };
    char *unit;
    double amount = strtod(text, &unit), now = ms_to_seconds(clock_ms(CLOCK_REALTIME));
    if (!isdigit((unsigned char)*text))
        return false;
    unit += strspn(unit, " ");
    for (size_t i = 0; *unit && i < ARRAY_LEN(units); i++) {
        if (strncasecmp(units[i].name, unit, strlen(unit)) == 0) {
            *time_us = (int64_t)(MAX(now - amount * units[i].seconds, 0) * 1e6);
            return true;
        }
    }
    return false;
}

/* Parses an ISO 8601 date, with an optional time and zone. */
static bool parse_date(const char *text, bool is_utc, int64_t *time_us)
{
    struct tm parts = { .tm_isdst = -1 }, zone = { 0 };
    double seconds = 0;
    char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (rest && (*rest == 'T' || *rest == ' '))
        rest = strptime(rest + 1, "%H:%M", &parts);
    if (rest && *rest == ':' && isdigit((unsigned char)rest[1]))
        seconds = strtod(rest + 1, &rest);
    bool has_zone = rest && *rest;
    if (has_zone)
        rest = strptime(rest, "%z", &zone);
    if (!rest || *rest || seconds >= 61)
        return false;
    time_t minute = has_zone || is_utc ? timegm(&parts) - zone.tm_gmtoff : mktime(&parts);
    *time_us = minute * 1000000 + (int64_t)(seconds * 1e6 + 0.5);
    return true;
}

static int add_time(json_t *filter, const char *key, const char *text, bool is_utc,
                    struct error *err)
{
    int64_t time_us;
    if (!text)
        return 0;
    if (!parse_date(text, is_utc, &time_us) && !parse_age(text, &time_us))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "'%.60s' is not a time. Give an age such as 10m, 2h or 7d, or a date such as "
                    "2026-01-31 or 2026-01-31T14:00Z.",
                    text);
    return json_object_set_new(filter, key, json_integer(time_us));
}

int query_read_filter(const struct query *asked, bool is_utc, json_t *filter, struct error *err)
{
    if (asked->principal)
        json_set_string(filter, "principal", asked->principal);
    if (add_time(filter, "since_us", asked->since, is_utc, err) < 0)
        return -1;
    return add_time(filter, "until_us", asked->until, is_utc, err);
}

int query_run(const struct settings *settings,
              int (*ask)(void *ctx, struct audit_db *db, struct error *err), void *ctx)
{
    struct error err;
    struct store store;
    signal(SIGPIPE, SIG_DFL); /* exit quietly when piped into `head` */
    if (access(settings->manager.state_dir, F_OK) < 0) {
        log_line("There is no state folder at %s: %m. Give the same --state-dir as the server.",
                 settings->manager.state_dir);
        return 1;
    }
    int result = store_open(&store, settings->manager.state_dir, &err);
    if (result == 0) {
        struct audit_db db = { .store = &store, .retention.ms = KEEP_FOR_EVER };
        result = audit_db_collect(&db, &err) < 0 ? -1 : ask(ctx, &db, &err);
        audit_db_close(&db);
        store_close(&store);
    }
    if (result < 0)
        log_line("%s", err.message);
    return result < 0;
}
