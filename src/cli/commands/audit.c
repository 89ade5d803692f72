/* `sandpit audit`: prints the audit log as a table or as JSON lines. */
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "cli/commands/commands.h"
#include "cli/commands/query.h"
#include "cli/term/output.h"

#define FOLLOW_INTERVAL_MS 100

struct view {
    bool json, has_host;
    json_t *filter;
    struct host_rule host;
    size_t shown;
};

/* Accepts any prefix of one of the choices. */
static int add_choice(json_t *filter, const char *key, const char *text,
                      const char *const choices[3], struct error *err)
{
    for (size_t i = 0; text && i < 3; i++)
        if (*text && strncasecmp(choices[i], text, strlen(text)) == 0)
            return json_object_set_new(filter, key, json_string(choices[i]));
    return text ? fail(err, ERR_INVALID_ARGUMENT, "--%s takes %s, %s or %s, not '%.60s'.", key,
                       choices[0], choices[1], choices[2], text)
                : 0;
}

static int read_filter(const struct query *asked, struct view *view, struct error *err)
{
    static const char *const verdicts[] = { "allowed", "denied", "failed" };
    static const char *const kinds[] = { "call", "lifecycle", "egress" };
    if (asked->sandbox)
        json_set_string(view->filter, "sandbox", asked->sandbox);
    view->has_host = asked->host;
    if ((asked->host && host_rule_parse(asked->host, &view->host, err) < 0) ||
        add_choice(view->filter, "verdict", asked->verdict, verdicts, err) < 0 ||
        add_choice(view->filter, "kind", asked->kind, kinds, err) < 0)
        return -1;
    view->host.public_only = false;
    return query_read_filter(asked, false, view->filter, err);
}

static bool matches_host(const struct view *view, const json_t *entry, const char *key)
{
    const char *whole = json_get_string(entry, key, ""), *host = whole;
    uint16_t port = view->host.endpoint.port;
    struct host_rule single;
    struct error err;
    /* A logged DNS name has "?" for unprintable bytes. Match such a name by its parent domain. */
    while (view->host.kind != RULE_NAME && strchr(host, '?') && strchr(host, '.'))
        host = strchr(host, '.') + 1;
    auto_free char *name = xasprintf("%s%s", host == whole ? "" : "*.", host);
    return (!port || port == json_get_count(entry, "port", 0)) &&
           host_rule_parse(name, &single, &err) == 0 && host_rule_covers(&view->host, &single);
}

static bool is_kind(const json_t *entry, const char *kind)
{
    return streq(json_get_string(entry, "kind", ""), kind);
}

static void print_json(json_t *entry, const char *time)
{
    const char *own =
        is_kind(entry, "egress") ? "host port address verdict rule bytes_out bytes_in"
        : is_kind(entry, "call")
            ? "tool detail process_id outcome duration_ms code_sha256 code findings masked"
            : "event";
    auto_free char *keys = xasprintf("kind sandbox_id name principal %s reason", own);
    json_auto_t *line = json_pack("{s:s}", "time", time);
    double took_us = json_get_number(entry, "duration_us", -1);
    json_object_set_new(entry, "duration_ms",
                        took_us < 0 ? json_null() : json_real(took_us / 1000));
    for (char *rest = keys, *key; (key = strsep(&rest, " "));)
        json_object_set(line, key, json_object_get(entry, key));
    json_dumpf(line, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
}

static void append_member(struct buffer *details, const json_t *entry, const char *label,
                          const char *key)
{
    if (json_get_string(entry, key, NULL))
        buffer_printf(details, "%s%s%s", details->length ? ", " : "", label,
                      json_get_string(entry, key, ""));
}

static void describe_connection(const json_t *entry, struct buffer *details)
{
    int port = (int)json_get_count(entry, "port", 0);
    buffer_printf(details, "%s%s%.0d", json_get_string(entry, "host", ""), port ? ":" : "", port);
    append_member(details, entry, "at ", "address");
    append_member(details, entry, "rule ", "rule");
    if (json_get_count(entry, "bytes_out", 0) + json_get_count(entry, "bytes_in", 0) > 0)
        buffer_printf(details, ", %" PRIu64 " B out, %" PRIu64 " B in",
                      json_get_count(entry, "bytes_out", 0), json_get_count(entry, "bytes_in", 0));
}

static void describe_call(const json_t *entry, struct buffer *details)
{
    if (json_get_string(entry, "outcome", NULL))
        buffer_printf(details, "%.1f ms", json_get_number(entry, "duration_us", 0) / 1000);
    if (json_get_string(entry, "code_sha256", NULL))
        buffer_printf(details, "%ssha256 %.12s", details->length ? ", " : "",
                      json_get_string(entry, "code_sha256", ""));
    append_member(details, entry, "found ", "findings");
    append_member(details, entry, "", "process_id");
    append_member(details, entry, "", "detail");
}

static void print_cells(const char *const cells[static 6])
{
    static const int widths[] = { 24, 9, 13, 14, 10, 0 };
    for (size_t i = 0; i < ARRAY_LEN(widths); i++) {
        output_cell(cells[i], widths[i]);
        putchar(widths[i] ? ' ' : '\n');
    }
}

static void print_row(const json_t *entry, const char *time)
{
    auto_buffer struct buffer details = { 0 };
    bool is_call = is_kind(entry, "call"), is_connection = is_kind(entry, "egress");
    if (is_connection)
        describe_connection(entry, &details);
    if (is_call)
        describe_call(entry, &details);
    append_member(&details, entry, "", "reason");
    print_cells((const char *[]){
        time,
        json_get_string(entry, "principal", NULL),
        json_get_string(entry, "name", json_get_string(entry, "sandbox_id", NULL)),
        json_get_string(entry, "tool", is_connection ? "connection" : "sandbox"),
        json_get_string(entry,
                        is_call         ? "outcome"
                        : is_connection ? "verdict"
                                        : "event",
                        "begun"),
        details.data,
    });
}

static void show(void *ctx, json_t *entry)
{
    struct view *view = ctx;
    if (view->has_host && !matches_host(view, entry, "host") &&
        !matches_host(view, entry, "address"))
        return;
    auto_free char *time = time_format(json_get_count(entry, "time_us", 0) / 1000);

    if (!view->json && view->shown++ == 0)
        print_cells(
            (const char *[]){ "TIME", "PRINCIPAL", "SANDBOX", "WHAT", "OUTCOME", "DETAILS" });
    if (view->json)
        print_json(entry, time);
    else
        print_row(entry, time);
}

static int follow(void *ctx, struct audit_db *db, struct error *err)
{
    struct view *view = ctx;
    do {
        if (audit_db_follow(db, view->filter, show, view, err) < 0)
            return -1;
        fflush(stdout);
        usleep(FOLLOW_INTERVAL_MS * 1000);
    } while (audit_db_collect(db, err) == 0);
    return -1;
}

static int list(void *ctx, struct audit_db *db, struct error *err)
{
    struct view *view = ctx;
    if (audit_db_entries(db, view->filter, show, view, err) < 0)
        return -1;
    if (!view->json && view->shown == 0)
        printf("Nothing in the log matches.\n");
    return 0;
}

int command_audit(const struct settings *settings)
{
    struct error err;
    json_auto_t *filter = json_object();
    struct view view = { .json = settings->json, .filter = filter };
    if (read_filter(&settings->query, &view, &err) < 0) {
        log_line("%s", err.message);
        return EXIT_USAGE;
    }
    return query_run(settings, settings->query.follow ? follow : list, &view);
}
