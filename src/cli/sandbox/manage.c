/* `sandpit allow`, `sandpit stop` and `sandpit rm`. */
#include <stdio.h>

#include "archive/unpack.h"
#include "cli/commands/commands.h"
#include "cli/sandbox/target.h"
#include "tools/format/changes_report.h"

#define MAX_LISTED_BYTES (4 * KIB)

int command_allow(const struct settings *settings)
{
    auto_target struct control_target target;
    struct error err;
    bool undo = settings->changes.undo;
    if (target_open(&target, settings, settings->operand, &err) < 0)
        return target_report_failure(&err);
    if (json_array_size(settings->paths) == 0) {
        log_line("Name a host after the sandbox, such as example.org or example.org:5432.");
        return EXIT_USAGE;
    }
    json_auto_t *reply = control_call(
        &target, "allow", json_pack("{s:O, s:b}", "hosts", settings->paths, "undo", undo), -1);
    if (report_check(reply, &err) < 0)
        return target_report_failure(&err);
    auto_buffer struct buffer hosts = { 0 };
    for (size_t i = 0; i < json_array_size(settings->paths); i++)
        append_to_list(&hosts, json_string_value(json_array_get(settings->paths, i)));
    if (undo)
        printf("Took %s back from %s.\n", hosts.data, settings->operand);
    else
        printf("%s can now reach %s.\n", settings->operand, hosts.data);
    return 0;
}

static int stop_one(const struct settings *settings, const char *name, struct error *err)
{
    auto_target struct control_target target;
    if (target_open(&target, settings, name, err) < 0)
        return -1;
    if (!store_is_locked(&target.store, target.id)) {
        printf("%s is not running.\n", name);
        return 0;
    }
    json_auto_t *reply = control_call(&target, "stop", json_object(), -1);
    if (report_check(reply, err) < 0)
        return -1;
    printf("Stopped %s. Its files are kept, and the next call starts it again.\n", name);
    return 0;
}

static void describe_lost_changes(const json_t *reply, const char *project, struct buffer *into)
{
    struct changes_report report;
    reply_decode_changes(reply, &report);
    if (report.changes.total > 0) {
        buffer_puts(into, "Its changes that were never applied to ");
        append_printable_line(into, project);
        buffer_puts(into, " are gone too:\n");
        changes_list(into, &report, MAX_LISTED_BYTES);
    }
    changes_list_other_refs(into, "Gone too:", &report);
    if (json_get_string(reply, "unlisted", NULL)) {
        buffer_puts(into, "Any changes to its project are gone too. They could not be listed: ");
        append_printable_line(into, json_get_string(reply, "unlisted", ""));
    }
    buffer_end_line(into);
}

/* A sandbox whose record is damaged can be deleted too. */
static int delete_one(const struct settings *settings, const char *name, struct error *err)
{
    auto_target struct control_target target;
    if (target_open(&target, settings, name, err) < 0 &&
        (!*target.id || err->code == ERR_NOT_FOUND || err->code == ERR_EXPIRED))
        return -1;
    json_auto_t *reply = control_call(&target, "rm", json_object(), -1);
    if (report_check(reply, err) < 0)
        return -1;
    auto_buffer struct buffer lost = { 0 };
    if (target.metadata && target.metadata->project.host_path)
        describe_lost_changes(reply, target.metadata->project.host_path, &lost);
    printf("Deleted %s.\n%s", name, buffer_text(&lost));
    return 0;
}

/* As with rm(1), one failure does not keep the other operands from being tried. */
static int for_each_sandbox(const struct settings *settings,
                            int (*act)(const struct settings *settings, const char *name,
                                       struct error *err))
{
    int status = 0;
    for (size_t i = 0; i <= json_array_size(settings->paths); i++) {
        const char *name =
            i == 0 ? settings->operand : json_string_value(json_array_get(settings->paths, i - 1));
        struct error err;
        if (act(settings, name, &err) < 0)
            status = target_report_failure(&err);
    }
    return status;
}

int command_stop(const struct settings *settings)
{
    return for_each_sandbox(settings, stop_one);
}

int command_rm(const struct settings *settings)
{
    return for_each_sandbox(settings, delete_one);
}
