/* `sandpit ls`: lists the sandboxes and snapshots in the state directory. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/term/output.h"
#include "control/overview.h"
#include "store/project.h"
#include "store/snapshots.h"

#define MAX_WIDTH 40

enum {
    ID,
    NAME,
    OWNER,
    STATE,
    USED,
    JOBS,
    PORTS,
    CPU,
    MEMORY,
    DISK,
    LABELS,
    PROJECT,
    COLUMNS
};

static const char *const headings[COLUMNS] = { "SANDBOX", "NAME", "OWNER",  "STATE",
                                               "USED",    "JOBS", "PORTS",  "CPU",
                                               "MEMORY",  "DISK", "LABELS", "PROJECT" };

struct row {
    struct buffer cells[COLUMNS];
};

static char *format_age(uint64_t seconds)
{
    auto_free char *age = duration_format(seconds);
    return xasprintf("%s ago", age);
}

static void append_project(struct buffer *cell, const json_t *project)
{
    append_printable_line(cell, json_get_string(project, "host_path", ""));
    if (json_get_string(project, "branch", NULL)) {
        buffer_puts(cell, " (");
        append_printable_line(cell, json_get_string(project, "branch", ""));
        buffer_puts(cell, ")");
    }
}

static void append_labels(struct buffer *cell, json_t *labels)
{
    const char *name;
    const json_t *value;
    json_object_foreach (labels, name, value) {
        auto_free char *label =
            xasprintf("%s%s=%s", cell->length ? "," : "", name, json_string_value(value) ?: "");
        append_printable_line(cell, label);
    }
}

/* As ls -h writes it. */
static void append_size(struct buffer *cell, const json_t *bytes)
{
    double size = json_number_value(bytes) / 1024;
    const char *unit = "KMGT";
    for (; size >= 1000 && unit[1]; unit++)
        size /= 1024;
    if (json_is_number(bytes))
        buffer_printf(cell, "%.*f%c", size < 10 && *unit != 'K', size, *unit);
}

static void append_live_figures(struct buffer *cells, const json_t *sandbox)
{
    const json_t *ports = json_object_get(sandbox, "ports");
    buffer_printf(&cells[JOBS], "%zu",
                  json_array_size(json_object_get(sandbox, "jobs")) +
                      json_array_size(json_object_get(sandbox, "processes")));
    for (size_t i = 0; i < json_array_size(ports); i++)
        buffer_printf(&cells[PORTS], "%s%" PRIu64, i ? "," : "",
                      json_get_count(json_array_get(ports, i), "port", 0));
    buffer_printf(&cells[CPU], "%" PRIu64 "%%", json_get_count(sandbox, "cpu_percent", 0));
    append_size(&cells[MEMORY], json_object_get(sandbox, "memory_bytes"));
}

static void fill_row(struct buffer *cells, const json_t *sandbox)
{
    auto_free char *age = format_age(json_get_count(sandbox, "idle_s", 0));
    buffer_puts(&cells[ID], json_get_string(sandbox, "sandbox_id", ""));
    buffer_puts(&cells[NAME], json_get_string(sandbox, "name", ""));
    buffer_puts(&cells[OWNER], json_get_string(sandbox, "principal", ""));
    buffer_puts(&cells[STATE], json_get_string(sandbox, "state", ""));
    buffer_puts(&cells[USED], age);
    if (json_is_number(json_object_get(sandbox, "cpu_percent")))
        append_live_figures(cells, sandbox);
    append_size(&cells[DISK], json_object_get(sandbox, "disk_bytes"));
    append_labels(&cells[LABELS], json_object_get(sandbox, "labels"));
    append_project(&cells[PROJECT], json_object_get(sandbox, "project"));
}

/* One long cell widens only its own row. */
static void print_sandboxes(const json_t *sandboxes)
{
    size_t count = json_array_size(sandboxes) + 1, widths[COLUMNS] = { 0 };
    auto_free struct row *rows = xzalloc(count * sizeof *rows);
    for (size_t column = 0; column < COLUMNS; column++)
        buffer_puts(&rows[0].cells[column], headings[column]);
    for (size_t i = 1; i < count; i++)
        fill_row(rows[i].cells, json_array_get(sandboxes, i - 1));
    for (size_t i = 0; i < count; i++)
        for (size_t column = 0; column < PROJECT; column++)
            widths[column] = MAX(widths[column], MIN(rows[i].cells[column].length, MAX_WIDTH));
    for (size_t i = 0; i < count; i++) {
        for (size_t column = 0; column < COLUMNS; column++) {
            output_cell(rows[i].cells[column].data, (int)widths[column]);
            fputs(column == PROJECT ? "\n" : "  ", stdout);
            buffer_clear(&rows[i].cells[column]);
        }
    }
}

static void print_patches(const json_t *patches)
{
    if (json_array_size(patches) > 0)
        printf("\n%-14s UNAPPLIED CHANGES\n", "EXPIRED");
    for (size_t i = 0; i < json_array_size(patches); i++) {
        const json_t *patch = json_array_get(patches, i);
        printf("%-14s %s\n", json_get_string(patch, "sandbox_id", ""),
               json_get_string(patch, "path", ""));
        if (json_object_get(patch, "bundle"))
            printf("%-14s %s\n", "", json_get_string(patch, "bundle", ""));
    }
}

static void print_snapshots(const json_t *snapshots)
{
    const json_t *each;
    size_t i;
    if (json_array_size(snapshots) > 0)
        printf("\n%-24s %-14s %11s USED\n", "SNAPSHOT", "OF", "BYTES");
    json_array_foreach (snapshots, i, each) {
        auto_free char *age = format_age(json_get_count(each, "idle_ms", 0) / 1000);
        printf("%-24s %-14s %11" PRIu64 " %s\n", json_get_string(each, "name", ""),
               json_get_string(each, "sandbox_id", "(unreadable)"),
               json_get_count(each, "bytes", 0), age);
    }
}

int command_ls(const struct settings *settings)
{
    struct error err;
    struct store store;
    const char *principal = settings->query.principal;
    if (principal && !store_name_is_valid(principal)) {
        log_line("That is no principal's name. " STORE_NAME_RULE);
        return EXIT_USAGE;
    }
    if (store_open(&store, settings->manager.state_dir, &err) < 0) {
        log_line("%s", err.message);
        return 1;
    }
    json_auto_t *snapshots = snapshot_list(&store, principal);
    json_auto_t *sandboxes = control_overview(&store, principal);
    json_auto_t *patches = project_list_patches(&store, principal);
    store_close(&store);
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        json_object_del(json_array_get(snapshots, i), "id");

    if (!settings->json) {
        print_sandboxes(sandboxes);
        print_snapshots(snapshots);
        print_patches(patches);
        return 0;
    }
    json_auto_t *all = json_pack("{s:O, s:O, s:O}", "sandboxes", sandboxes, "snapshots", snapshots,
                                 "patches", patches);
    output_json(all);
    return 0;
}
