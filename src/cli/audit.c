/* `sandpit audit`: the log of connections, as a table or as JSON lines. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/clock.h"
#include "cli/commands.h"

struct view {
    bool json, has_host;
    struct host_rule host;
    size_t shown;
};

/* "90s", "10m", "2 hours" or "7d". */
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

/* ISO 8601, to any precision from the day on. With no zone it is local time. */
static bool parse_date(const char *text, int64_t *time_us)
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
    time_t minute = has_zone ? timegm(&parts) - zone.tm_gmtoff : mktime(&parts);
    *time_us = minute * 1000000 + (int64_t)(seconds * 1e6 + 0.5);
    return true;
}

static int add_time(json_t *filter, const char *key, const char *text, struct error *err)
{
    int64_t time_us;
    if (!text)
        return 0;
    if (!parse_date(text, &time_us) && !parse_age(text, &time_us))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "'%.60s' is no time. Give an age such as 10m, 2h or 7d, or a date such as "
                    "2026-01-31 or 2026-01-31T14:00Z.",
                    text);
    return json_object_set_new(filter, key, json_integer(time_us));
}

static int add_verdict(json_t *filter, const char *text, struct error *err)
{
    static const char *const verdicts[] = { "allowed", "denied", "failed" };
    for (size_t i = 0; text && i < ARRAY_LEN(verdicts); i++)
        if (*text && strncasecmp(verdicts[i], text, strlen(text)) == 0)
            return json_object_set_new(filter, "verdict", json_string(verdicts[i]));
    return text ? fail(err, ERR_INVALID_ARGUMENT,
                       "--verdict takes allowed, denied or failed, not '%.60s'.", text)
                : 0;
}

static int read_filter(const struct audit_filter *asked, json_t *filter, struct view *view,
                       struct error *err)
{
    if (asked->sandbox)
        json_set_string(filter, "sandbox", asked->sandbox);
    view->has_host = asked->host;
    if ((asked->host && host_rule_parse(asked->host, &view->host, err) < 0) ||
        add_verdict(filter, asked->verdict, err) < 0 ||
        add_time(filter, "since_us", asked->since, err) < 0)
        return -1;
    view->host.public_only = false;
    return add_time(filter, "until_us", asked->until, err);
}

static bool is_of_host(const struct view *view, const json_t *entry, const char *key)
{
    const char *whole = json_get_string(entry, key, ""), *host = whole;
    uint16_t port = view->host.endpoint.port;
    struct host_rule single;
    struct error err;
    /* What a look-up could not spell still lies in its domain. */
    while (view->host.kind != RULE_NAME && strchr(host, '?') && strchr(host, '.'))
        host = strchr(host, '.') + 1;
    auto_free char *name = xasprintf("%s%s", host == whole ? "" : "*.", host);
    return (!port || port == json_get_count(entry, "port", 0)) &&
           host_rule_parse(name, &single, &err) == 0 && host_rule_covers(&view->host, &single);
}

/* The database can be edited, and a terminal would obey what is in it. */
static void print_cell(const char *text, int width)
{
    for (text = text && *text ? text : "-"; *text; text++, width--)
        putchar(isprint((unsigned char)*text) ? *text : '?');
    printf("%*s", MAX(width, 0), "");
}

static void print_row(const json_t *entry, const char *time)
{
    auto_free char *host = xasprintf("%s%s%.0d", json_get_string(entry, "host", ""),
                                     json_get_count(entry, "port", 0) ? ":" : "",
                                     (int)json_get_count(entry, "port", 0));
    const char *const cells[] = {
        time,
        json_get_string(entry, "name", json_get_string(entry, "sandbox_id", NULL)),
        json_get_string(entry, "verdict", NULL),
        host,
        json_get_string(entry, "address", NULL),
    };
    static const int widths[] = { 24, 13, 7, 28, 15 };
    for (size_t i = 0; i < ARRAY_LEN(cells); i++) {
        print_cell(cells[i], widths[i]);
        putchar(' ');
    }
    printf("%9" PRIu64 " %11" PRIu64 " ", json_get_count(entry, "bytes_out", 0),
           json_get_count(entry, "bytes_in", 0));
    print_cell(json_get_string(entry, "reason", json_get_string(entry, "rule", NULL)), 0);
    putchar('\n');
}

static void show(void *ctx, json_t *entry)
{
    struct view *view = ctx;
    if (view->has_host && !is_of_host(view, entry, "host") && !is_of_host(view, entry, "address"))
        return;
    uint64_t time_ms = json_get_count(entry, "time_us", 0) / 1000;
    struct tm parts = { 0 };
    char whole[32] = "";
    strftime(whole, sizeof whole, "%FT%T", gmtime_r(&(time_t){ (time_t)(time_ms / 1000) }, &parts));
    auto_free char *time = xasprintf("%s.%03dZ", whole, (int)(time_ms % 1000));

    if (view->json) {
        json_auto_t *line = json_pack("{s:s, s:s}", "time", time, "kind", "egress");
        json_object_del(entry, "time_us");
        json_object_update(line, entry);
        json_dumpf(line, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
        return;
    }
    if (view->shown++ == 0)
        printf("%-24s %-13s %-7s %-28s %-15s %9s %11s RULE OR REASON\n", "TIME", "SANDBOX",
               "VERDICT", "HOST", "ADDRESS", "OUT", "IN");
    print_row(entry, time);
}

int command_audit(const struct settings *settings)
{
    struct error err;
    struct view view = { .json = settings->json };
    json_auto_t *filter = json_object();
    if (read_filter(&settings->audit, filter, &view, &err) < 0) {
        log_line("%s", err.message);
        return EXIT_USAGE;
    }
    signal(SIGPIPE, SIG_DFL); /* for `| head` */
    struct store store;
    if (access(settings->registry.state_dir, F_OK) < 0) {
        log_line("There is no state folder at %s: %m. Give the --state-dir that the server has.",
                 settings->registry.state_dir);
        return 1;
    }
    int result = store_open(&store, settings->registry.state_dir, &err);
    if (result == 0) {
        result = audit_query(&store, filter, show, &view, &err);
        store_close(&store);
    }
    if (result < 0)
        log_line("%s", err.message);
    else if (!view.json && view.shown == 0)
        printf("No connection in the log matches.\n");
    return result < 0;
}
