/* `sandpit diff` and `sandpit apply`: review a sandbox's changes to its project, and apply them. */
#include <inttypes.h>
#include <stdio.h>

#include "archive/unpack.h"
#include "cli/commands/commands.h"
#include "cli/sandbox/target.h"
#include "cli/term/pager.h"
#include "os/fd.h"
#include "store/project.h"
#include "tools/format/changes_report.h"

#define EXIT_CONFLICT 1
#define EXIT_TROUBLE 2 /* as in diff(1) */

static int report_failure(const struct error *err)
{
    log_line("%s", err->message);
    return err->code == ERR_CONFLICT ? EXIT_CONFLICT : EXIT_TROUBLE;
}

static int open_project(const struct settings *settings, struct control_target *target,
                        struct error *err)
{
    if (target_open(target, settings, settings->operand, err) < 0)
        return -1;
    if (!target->metadata->project.host_path)
        return fail(err, ERR_NOT_FOUND,
                    "Sandbox '%s' has no project. `sandpit ls` shows those that have.",
                    settings->operand);
    return 0;
}

static json_t *call(const struct settings *settings, const struct control_target *target,
                    const char *command, int output)
{
    json_t *request =
        json_pack("{s:O, s:b}", "paths", settings->paths, "stat", settings->changes.stat);
    if (settings->changes.branch)
        json_set_string(request, "branch", settings->changes.branch);
    if (settings->changes.digest)
        json_set_string(request, "digest", settings->changes.digest);
    return control_call(target, command, request, output);
}

static int show(const char *heading, int file, bool is_patch)
{
    if (pager_show(heading, file, is_patch) == 0)
        return 0;
    log_line("Cannot write the output: %m.");
    return EXIT_TROUBLE;
}

static int show_kept_patch(const struct control_target *target, const struct error *why)
{
    auto_free char *path = store_patch_path(&target->store, target->principal, target->id);
    auto_free char *bundle = project_bundle_path(path);
    auto_free char *heading =
        access(bundle, F_OK) == 0
            ? xasprintf("%s\nIts other commits are in %s, for git fetch.\n", why->message, bundle)
            : xasprintf("%s\n", why->message);
    auto_fd int file = open(path, O_RDONLY | O_CLOEXEC);
    return show(heading, file, true);
}

static void describe_diff(const json_t *reply, bool lists_warnings, struct buffer *into)
{
    struct changes_report report;
    reply_decode_changes(reply, &report);
    if (report.changes.total == 0)
        buffer_puts(into, report.unselected > 0 ? "No changes at those paths" : "No changes");
    else
        changes_summarize(into, &report);
    buffer_puts(into, " in ");
    append_printable_line(into, json_get_string(reply, "host_path", ""));
    buffer_printf(into, ". Digest: %.64s\n", report.digest ?: "");
    if (lists_warnings)
        changes_list_warnings(into, &report);
    changes_list_omissions(into, &report);
}

/* The patch goes to a file first, so that the sandbox is free again while the user reads. */
int command_diff(const struct settings *settings)
{
    auto_target struct control_target target;
    struct error err;
    if (open_project(settings, &target, &err) < 0)
        return err.code == ERR_EXPIRED && !settings->changes.stat ? show_kept_patch(&target, &err)
                                                                  : report_failure(&err);
    auto_free char *path = xasprintf("%s/trash/patch-XXXXXX", target.store.path);
    auto_fd int file = mkostemp(path, O_CLOEXEC);
    if (file < 0 && store_fail(&err, "write the patch") < 0)
        return report_failure(&err);
    unlink(path);

    json_auto_t *reply = call(settings, &target, "diff", file);
    if (report_check(reply, &err) < 0)
        return report_failure(&err);
    auto_buffer struct buffer heading = { 0 };
    describe_diff(reply, !settings->changes.stat, &heading);
    return show(heading.data, file, !settings->changes.stat);
}

static void describe_apply(const struct settings *settings, const json_t *reply,
                           struct buffer *into)
{
    struct changes_report report;
    auto_buffer struct buffer place = { 0 }, summary = { 0 };
    reply_decode_changes(reply, &report);
    append_printable_line(&place, json_get_string(reply, "host_path", ""));
    changes_summarize(&summary, &report);
    if (!report.branch)
        changes_list(into, &report, SIZE_MAX);
    else
        changes_list_warnings(into, &report);
    changes_list_omissions(into, &report);

    if (settings->changes.undo && report.branch)
        buffer_printf(into, "Deleted the branch %s in %s.\n", report.branch, place.data);
    else if (settings->changes.undo)
        buffer_printf(into, "Took back the last apply: %s in %s.\n", summary.data, place.data);
    else if (report.branch)
        changes_describe_branch(into, &report, place.data);
    else if (report.changes.total == 0)
        buffer_printf(into, "There are no changes to apply to %s.\n", place.data);
    else
        buffer_printf(into, "Applied %s to %s. --undo takes that back.\n", summary.data,
                      place.data);
}

int command_apply(const struct settings *settings)
{
    auto_target struct control_target target;
    struct error err;
    if (open_project(settings, &target, &err) < 0)
        return report_failure(&err);
    json_auto_t *reply = call(settings, &target, settings->changes.undo ? "undo" : "apply", -1);
    auto_buffer struct buffer text = { 0 };
    if (report_check(reply, &err) == 0) {
        describe_apply(settings, reply, &text);
        buffer_end_line(&text);
        fputs(text.data, stdout);
        return 0;
    }
    struct changes_report report;
    reply_decode_changes(reply, &report);
    changes_list_conflicts(&text, &report);
    fputs(buffer_text(&text), stderr);
    int status = report_failure(&err);
    if (report.conflicts.total > 0 && !settings->changes.undo && !settings->changes.branch)
        log_line("Name the other paths to apply only those, use --branch and merge with git, or "
                 "have the agent pull and resolve them.");
    return status;
}
