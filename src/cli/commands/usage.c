/* `sandpit usage`: prints totals of the resources that sandboxes have used. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "cli/commands/commands.h"
#include "cli/commands/query.h"
#include "cli/term/output.h"

/* In the order of --by's choices. */
static const struct grouping {
    const char *column, *heading;
} groupings[] = {
    { "day", "DAY" },
    { "principal", "PRINCIPAL" },
    { "backend", "BACKEND" },
    { "sandbox_id", "SANDBOX" },
};

struct report {
    const struct grouping *by;
    json_t *filter, *rows, *total;
};

static json_t *describe(const json_t *row)
{
    json_t *sums = json_pack("{s:I}", "sandboxes", (json_int_t)json_get_count(row, "sandboxes", 0));
    struct usage_totals totals = usage_totals_from_json(row);
    json_object_update_new(sums, usage_describe(&totals));
    return sums;
}

static void take_row(void *ctx, json_t *row)
{
    struct report *report = ctx;
    json_t *described = json_pack("{s:O}", report->by->column, json_object_get(row, "key"));
    json_object_update_new(described, describe(row));
    json_array_append_new(report->rows, described);
}

static void take_total(void *total, json_t *row)
{
    json_object_update_new(total, describe(row));
}

static int sum(void *ctx, struct audit_db *db, struct error *err)
{
    struct report *report = ctx;
    if (audit_db_usage(db, report->by->column, report->filter, take_row, report, err) < 0)
        return -1;
    return audit_db_usage(db, "NULL", report->filter, take_total, report->total, err);
}

static void print_row(const char *label, const json_t *row)
{
    output_cell(label, 14);
    printf(" %9" PRIu64 " %11.1f %11.1f %9.1f %9" PRIu64 " %13" PRIu64 " %11.4f\n",
           json_get_count(row, "sandboxes", 0), json_get_number(row, "wall_s", 0),
           json_get_number(row, "cpu_s", 0), json_get_number(row, "peak_memory_mb", 0),
           json_get_count(row, "calls", 0), json_get_count(row, "bytes_out", 0),
           json_get_number(row, "cost", 0));
}

static void print_table(const struct report *report)
{
    const json_t *row;
    size_t i;
    printf("%-14s %9s %11s %11s %9s %9s %13s %11s\n", report->by->heading, "SANDBOXES", "WALL S",
           "CPU S", "PEAK MB", "CALLS", "BYTES OUT", "COST");
    json_array_foreach (report->rows, i, row)
        print_row(json_get_string(row, report->by->column, NULL), row);
    print_row("total", report->total);
}

static bool is_mid_day(const json_t *filter, const char *key)
{
    return json_get_count(filter, key, 0) / 1000 % DAY_MS != 0;
}

int command_usage(const struct settings *settings)
{
    struct error err;
    json_auto_t *filter = json_object(), *rows = json_array(), *total = describe(NULL);
    struct report report = { &groupings[settings->query.by], filter, rows, total };
    if (query_read_filter(&settings->query, true, filter, &err) < 0) {
        log_line("%s", err.message);
        return EXIT_USAGE;
    }
    if (is_mid_day(filter, "since_us") || is_mid_day(filter, "until_us"))
        log_line("Usage is recorded per UTC day, so the first and last days are counted in full.");
    if (query_run(settings, sum, &report) != 0)
        return 1;
    if (!settings->json) {
        print_table(&report);
        return 0;
    }
    json_auto_t *all = json_pack("{s:O, s:O}", "usage", rows, "total", total);
    output_json(all);
    return 0;
}
