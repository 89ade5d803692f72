/* `sandpit ls`: lists the sandboxes and snapshots in the state directory. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/term/output.h"
#include "store/listing.h"
#include "store/project.h"
#include "store/snapshots.h"

static const char *state_of(const struct store_entry *entry)
{
    if (!entry->metadata)
        return "unreadable";
    if (entry->is_locked)
        return "running";
    return entry->metadata->ended == ENDED_NOT ? "stopped" : "ended";
}

/* Anyone can edit a record, and a terminal would obey control characters in it. */
static const char *if_printable(const char *text)
{
    return text && store_name_is_valid(text) ? text : NULL;
}

static json_t *describe_sandbox(const struct store_entry *entry)
{
    const struct sandbox_metadata *metadata = entry->metadata ?: &(struct sandbox_metadata){ 0 };
    return json_pack("{s:s?, s:s?, s:s?, s:s?, s:s, s:I, s:o?}", "sandbox_id",
                     if_printable(entry->id), "name", if_printable(metadata->name), "principal",
                     if_printable(metadata->principal), "backend", if_printable(metadata->backend),
                     "state", state_of(entry), "idle_s", (json_int_t)(entry->idle_ms / 1000),
                     "project", project_describe(&metadata->project));
}

static char *format_age(uint64_t seconds)
{
    auto_free char *age = duration_format(seconds);
    return xasprintf("%s ago", age);
}

static void print_project(const json_t *project)
{
    auto_buffer struct buffer text = { 0 };
    append_printable_line(&text, json_get_string(project, "host_path", "-"));
    if (json_get_string(project, "branch", NULL)) {
        buffer_puts(&text, " (");
        append_printable_line(&text, json_get_string(project, "branch", ""));
        buffer_puts(&text, ")");
    }
    printf("%s\n", buffer_text(&text));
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

static void print_tables(const json_t *sandboxes, const json_t *snapshots)
{
    const json_t *each;
    size_t i;
    printf("%-14s %-24s %-11s %-15s PROJECT\n", "SANDBOX", "NAME", "STATE", "USED");
    json_array_foreach (sandboxes, i, each) {
        auto_free char *age = format_age(json_get_count(each, "idle_s", 0));
        printf("%-14s %-24s %-11s %-15s ", json_get_string(each, "sandbox_id", ""),
               json_get_string(each, "name", "-"), json_get_string(each, "state", ""), age);
        print_project(json_object_get(each, "project"));
    }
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
    if (store_open(&store, settings->manager.state_dir, &err) < 0) {
        log_line("%s", err.message);
        return 1;
    }
    struct store_listing listing = store_list(&store, NULL);
    json_auto_t *snapshots = snapshot_list(&store, NULL);
    json_auto_t *sandboxes = json_array();
    json_auto_t *patches = project_list_patches(&store);
    store_close(&store);
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        json_object_del(json_array_get(snapshots, i), "id");
    for (size_t i = 0; i < listing.count; i++)
        json_array_append_new(sandboxes, describe_sandbox(&listing.entries[i]));
    store_listing_clear(&listing);

    if (!settings->json) {
        print_tables(sandboxes, snapshots);
        print_patches(patches);
        return 0;
    }
    json_auto_t *all = json_pack("{s:O, s:O, s:O}", "sandboxes", sandboxes, "snapshots", snapshots,
                                 "patches", patches);
    output_json(all);
    return 0;
}
