/* `sandpit ls`: lists the sandboxes and snapshots in the state directory. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/term/output.h"
#include "store/listing.h"
#include "store/snapshots.h"

static const char *state_of(const json_t *record)
{
    if (json_get_flag(record, "unreadable"))
        return "unreadable";
    if (json_get_flag(record, "locked"))
        return "running";
    return json_object_get(record, "ended") ? "ended" : "stopped";
}

/* Returns the member only if it is a valid name. An edited record could hold terminal escapes. */
static const char *safe_member(const json_t *record, const char *member)
{
    const char *text = json_get_string(record, member, "");
    return store_name_is_valid(text) ? text : NULL;
}

static json_t *describe_sandbox(const json_t *record)
{
    return json_pack("{s:s?, s:s?, s:s?, s:s?, s:s, s:I}", "sandbox_id", safe_member(record, "id"),
                     "name", safe_member(record, "name"), "principal",
                     safe_member(record, "principal"), "backend", safe_member(record, "backend"),
                     "state", state_of(record), "idle_s",
                     (json_int_t)(json_get_count(record, "idle_ms", 0) / 1000));
}

static void print_age(uint64_t seconds)
{
    auto_free char *age = duration_format(seconds);
    printf("%s ago\n", age);
}

static void print_tables(const json_t *sandboxes, const json_t *snapshots)
{
    const json_t *each;
    size_t i;
    printf("%-14s %-24s %-11s USED\n", "SANDBOX", "NAME", "STATE");
    json_array_foreach (sandboxes, i, each) {
        printf("%-14s %-24s %-11s ", json_get_string(each, "sandbox_id", ""),
               json_get_string(each, "name", "-"), json_get_string(each, "state", ""));
        print_age(json_get_count(each, "idle_s", 0));
    }
    if (json_array_size(snapshots) > 0)
        printf("\n%-24s %-14s %11s USED\n", "SNAPSHOT", "OF", "BYTES");
    json_array_foreach (snapshots, i, each) {
        printf("%-24s %-14s %11" PRIu64 " ", json_get_string(each, "name", ""),
               json_get_string(each, "sandbox_id", "(unreadable)"),
               json_get_count(each, "bytes", 0));
        print_age(json_get_count(each, "idle_ms", 0) / 1000);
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
    json_auto_t *records = store_list(&store, NULL), *snapshots = snapshot_list(&store, NULL);
    json_auto_t *sandboxes = json_array();
    store_close(&store);
    for (size_t i = 0; i < json_array_size(records); i++)
        json_array_append_new(sandboxes, describe_sandbox(json_array_get(records, i)));

    if (!settings->json) {
        print_tables(sandboxes, snapshots);
        return 0;
    }
    json_auto_t *all = json_pack("{s:O, s:O}", "sandboxes", sandboxes, "snapshots", snapshots);
    output_json(all);
    return 0;
}
