#include "tools/format/notices.h"

#include "base/text.h"
#include "store/project.h"
#include "tools/format/changes_report.h"
#include "tools/user/timeline.h"
#include "wire/protocol.h"

#define MAX_PLACES_NAMED 5

void notice_add_attachment(struct call *call, const struct attach_notices *notices,
                           bool names_sandbox)
{
    json_set_string(call->structured, "sandbox_id", notices->sandbox_id);
    if (notices->has_others && !names_sandbox)
        call_note(call, NOTICE_NAMING_SANDBOX "%s", notices->label);
    if (notices->restarted)
        json_set_flag(call->structured, "restarted", true);
    for (size_t i = 0; i < notices->dropped_mount_count; i++)
        call_note(call, "%s is no longer mounted: it is gone, or this server does not share it.",
                  notices->dropped_mounts[i]);
    if (notices->earlier_default) {
        json_set_string(call->structured, "earlier_sandbox", notices->earlier_default);
        call_note(call,
                  "This sandbox is new. An earlier one from this folder left files; to "
                  "resume it, pass sandbox_id '%s', or call create_sandbox with that name.",
                  notices->earlier_default);
    } else if (notices->is_new_default && notices->has_others) {
        call_note(call, "This sandbox is new, as the call had no sandbox_id. To use "
                        "another, pass its sandbox_id.");
    }
}

void notice_add_launch(struct call *call, const struct launch_info *launch)
{
    json_t *passed_over = json_array();
    for (size_t i = 0; i < launch->skipped_count; i++) {
        const struct skipped_backend *skipped = &launch->skipped[i];
        json_array_append_new(passed_over, json_pack("{s:s, s:o}", "backend", skipped->backend,
                                                     "reason", json_from_text(skipped->reason)));
        call_note(call, "It runs on %s, as %s was passed over: %s", launch->backend,
                  skipped->backend, skipped->reason);
    }
    json_set_string(call->structured, "backend", launch->backend);
    json_object_set_new(call->structured, "passed_over", passed_over);
    json_set_string(call->structured, "network_enforced_by",
                    launch->has_network_device ? "network_policy" : "namespace");
    if (launch->has_network_device)
        call_note(call, NETWORK_UNCONFINED);
    if (launch->host_sockets_reachable) {
        json_set_flag(call->structured, "host_sockets_reachable", true);
        call_note(call,
                  "Weaker isolation: code can connect to a Unix socket that the host has in a "
                  "mount or under /usr. `sandpit doctor` names the remedy.");
    }
}

char *notice_describe_restore(const char *snapshot, enum rollback_outcome outcome)
{
    static const char *const variables[] = {
        [ROLLBACK_DONE] = "Python's and bash's variables were rolled back too.",
        [ROLLBACK_SKIPPED] = "Python's variables were not rolled back.",
        [ROLLBACK_EARLIER] =
            "Python's cell was ended, and its variables went back to an earlier call's.",
        [ROLLBACK_LOST] = "Python's variables were lost, and the next call starts afresh.",
    };
    return xasprintf("Restored the files from snapshot '%s'. %s", snapshot, variables[outcome]);
}

/* The note is `before`, the places, and then `after`. */
static const struct mount_note {
    const char *field, *before, *after;
} mount_notes[MOUNT_NOTICE_KINDS] = {
    [MOUNT_NEW_REPOSITORY] = { "new_repositories",
                               "A git repository has appeared in a writable mount, at",
                               "If code in the sandbox made it, git on the host will run any "
                               "command in its config or "
                               "hooks. Tell the user to check those before using git there." },
    [MOUNT_UNSEARCHABLE] = { "unsearched_directories",
                             "A directory in a writable mount cannot be searched for git "
                             "repositories:",
                             "It is unreadable, too deep or too large. Tell the user to check it "
                             "before using git "
                             "there." },
    [MOUNT_REPLACED_GIT_FILE] = { "replaced_git_files", "While code was running, the host replaced",
                                  "Code could write to it for a moment. Tell the user to check "
                                  "it." },
};

static void add_mount_note(struct call *call, const struct notices *notices,
                           enum mount_notice_kind kind)
{
    json_t *places = NULL;
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < notices->mount_count; i++) {
        const struct mount_notice *mount = &notices->mounts[i];
        if (mount->kind != kind)
            continue;
        places = places ?: json_array();
        json_array_append_new(
            places, json_pack("{s:s, s:s}", "path", mount->path, "host_path", mount->host_path));
        auto_free char *place =
            xasprintf("%.300s (%.300s on the host)", mount->path, mount->host_path);
        strip_controls(place);
        if (json_array_size(places) <= MAX_PLACES_NAMED)
            append_to_list(&list, place);
    }
    if (!places)
        return;
    const struct mount_note *note = &mount_notes[kind];
    call_note(call, "%s %s%s. %s", note->before, buffer_text(&list),
              json_array_size(places) > MAX_PLACES_NAMED ? " and more" : "", note->after);
    json_object_set_new(call->structured, note->field, places);
}

/* Git's messages when it runs into a guard. Each has both parts on one line. */
static const struct hint {
    const char *start, *end, *text;
} hints[] = {
    { "could not write config file ", ": Device or resource busy",
      "sandpit keeps the git config of a mounted repository read-only, as git on the host obeys "
      "it. The rest of the command may have worked. Use `git -c NAME=VALUE`, `git config --global` "
      "or `--no-track`, or ask the user to run it on the host." },
    { "/worktrees/", "': Read-only file system",
      "sandpit keeps the host's linked git worktrees read-only. They look prunable from here, but "
      "are in use on the host. Leave them as they are." },
};

static bool output_matches(const struct buffer *output, const struct hint *hint)
{
    for (size_t at = 0; at < output->length;) {
        const char *line = output->data + at, *newline = memchr(line, '\n', output->length - at);
        size_t length = newline ? (size_t)(newline - line) : output->length - at;
        if (memmem(line, length, hint->start, strlen(hint->start)) &&
            memmem(line, length, hint->end, strlen(hint->end)))
            return true;
        at += length + 1;
    }
    return false;
}

void notice_explain_git_errors(struct call *call, const struct buffer *output)
{
    for (size_t i = 0; i < ARRAY_LEN(hints); i++)
        if (output_matches(output, &hints[i]))
            call_note(call, "%s", hints[i].text);
}

static void add_cancelled_restore(struct call *call, const struct notices *notices)
{
    if (notices->restored_snapshot) {
        auto_free char *line =
            notice_describe_restore(notices->restored_snapshot, notices->restored_variables);
        call_note(call, "A cancelled call took effect: %s", line);
    }
    if (notices->python_variables != VARIABLES_KEPT &&
        mcp_string_is(json_object_get(call->structured, "state"), "kept"))
        json_set_string(call->structured, "state",
                        variables_state_names[notices->python_variables]);
}

static void add_project(struct call *call, const struct notices *notices)
{
    const struct project_record *project = notices->project;
    if (notices->no_project) {
        json_set_string(call->structured, "no_project", notices->no_project);
        call_note(call, GUEST_WORKSPACE " is empty, with no project. %s", notices->no_project);
    }
    if (!project)
        return;
    json_t *described = project_describe(project);
    json_object_set_new(described, "left_out", paths_to_json(&notices->attached.left_out));
    json_object_set_new(described, "notices", paths_to_json(&notices->attached.notices));
    json_object_set_new(call->structured, "project", described);

    auto_buffer struct buffer text = { 0 };
    changes_list_by_reason(&text, "Left out", &notices->attached.left_out);
    changes_list_by_reason(&text, "In", &notices->attached.notices);
    call_note(call,
              GUEST_WORKSPACE
              " is a copy of the user's project %s (%ju file%s%s%.100s), without what "
              "git ignores. The changes tool shows your edits and applies them.\n%s",
              project->host_path, (uintmax_t)project->files, project->files == 1 ? "" : "s",
              project->branch ? ", on branch " : "", project->branch ?: "", buffer_text(&text));
}

/* This note comes first, but only the end of the call shows what became of Python's variables. */
static void add_restart(struct call *call, const struct notices *notices)
{
    if (!json_get_flag(call->structured, "restarted"))
        return;
    auto_buffer struct buffer others = buffer_take(&call->notes);
    call_note(
        call, "The sandbox had stopped and was restarted: its files are here, %s",
        notices->has_saved_variables
            ? "as are Python's and bash's variables. Servers and other languages' variables "
              "are gone."
            : "but variables and servers are gone, except for bash's variables and directory.");
    buffer_append(&call->notes, others.data, others.length);
}

static void add_user_actions(struct call *call, const json_t *actions)
{
    for (size_t i = 0; i < json_array_size(actions); i++)
        call_note(call, "%s", json_string_value(json_array_get(actions, i)) ?: "");
    json_object_set_new(call->structured, "user_actions", json_deep_copy(actions));
}

void notice_add_all(struct call *call, const struct notices *notices)
{
    add_restart(call, notices);
    add_user_actions(call, notices->user_actions);
    if (notices->has_retry_after)
        json_object_set_new(call->structured, "retry_after_s",
                            json_seconds(notices->retry_after_ms));
    if (notices->never_existed)
        json_object_del(call->structured, "sandbox_id");
    for (enum mount_notice_kind kind = 0; kind < MOUNT_NOTICE_KINDS; kind++)
        add_mount_note(call, notices, kind);
    if (notices->over_quota)
        call_note(call, "The sandbox was stopped. %s", notices->over_quota);
    if (notices->stopped_for) {
        json_set_string(call->structured, "stopped_for", notices->stopped_for);
        call_note(call, "%s%s", notices->is_running_again ? "Earlier: " : "", notices->stopped_for);
    }
    if (notices->files_expired) {
        json_set_flag(call->structured, "files_expired", true);
        call_note(call,
                  "This sandbox is new. The files of an earlier one of this name have expired, "
                  "as it was unused for longer than its retention time (--retention).");
    }
    add_project(call, notices);
    add_cancelled_restore(call, notices);
    if (notices->backend_notice)
        call_note(call, "%s", notices->backend_notice);
    if (notices->unusual_launch)
        notice_add_launch(call, notices->unusual_launch);
}
