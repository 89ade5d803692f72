#include "api/core/notices.h"

#include "sandbox/core/sandbox.h"
#include "sandbox/files/mount_watch.h"

void notices_describe_launch(struct sandbox *box, struct launch_info *out)
{
    const struct launch_report *report = sandbox_spec(box)->report;
    *out = (struct launch_info){ .has_network_device = report->has_network,
                                 .host_sockets_reachable = report->sockets_unguarded,
                                 .notice = sandbox_notices(box)->from_backend };
    if (!sandbox_was_launched(box))
        return;
    out->backend = sandbox_backend(box)->name;
    const char *name;
    json_t *reason;
    json_object_foreach ((json_t *)sandbox_skipped_backends(box), name, reason)
        if (out->skipped_count < MAX_SKIPPED_BACKENDS)
            out->skipped[out->skipped_count++] =
                (struct skipped_backend){ name, json_string_value(reason) };
}

static void take_mount_notices(struct sandbox *box, struct taken_notices *out)
{
    static const char *const kinds[MOUNT_NOTICE_KINDS] = {
        [MOUNT_NEW_REPOSITORY] = "repository",
        [MOUNT_UNSEARCHABLE] = "unsearchable",
        [MOUNT_REPLACED_GIT_FILE] = "replaced",
    };
    struct notices *notices = &out->notices;
    out->mounts = mount_watch_is_active(box) ? mount_watch_take_findings(box) : NULL;
    size_t count = json_array_size(out->mounts);
    notices->mounts = count > 0 ? xmalloc(count * sizeof *notices->mounts) : NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(out->mounts, i);
        for (enum mount_notice_kind kind = 0; kind < MOUNT_NOTICE_KINDS; kind++)
            if (streq(json_get_string(item, "kind", ""), kinds[kind]))
                notices->mounts[notices->mount_count++] =
                    (struct mount_notice){ kind, json_get_string(item, "path", ""),
                                           json_get_string(item, "host_path", "") };
    }
}

/* The reason stays in the metadata until the sandbox runs again, for the call that restarts it. */
static void take_stop_reason(struct sandbox *box, struct taken_notices *out)
{
    struct sandbox_metadata *metadata = sandbox_metadata(box);
    if (!metadata->stopped_for)
        return;
    out->notices.stopped_for = out->stopped_for = xstrdup(metadata->stopped_for);
    out->notices.is_running_again = sandbox_is_live(box);
    if (sandbox_is_live(box))
        metadata_set(&metadata->stopped_for, NULL);
}

static void take_user_actions(struct sandbox *box, struct taken_notices *out)
{
    struct sandbox_metadata *metadata = sandbox_metadata(box);
    out->notices.user_actions = out->user_actions = metadata->user_actions;
    metadata->user_actions = NULL;
    if (out->user_actions)
        sandbox_save_metadata(box);
}

static void take_restore(struct sandbox_notices *pending, bool ran_python,
                         struct taken_notices *out)
{
    out->notices.restored_snapshot = out->restored_snapshot = pending->restored_snapshot;
    out->notices.restored_variables = pending->restore_outcome;
    pending->restored_snapshot = NULL;
    if (ran_python) {
        out->notices.python_variables = pending->python_variables;
        pending->python_variables = VARIABLES_KEPT;
    }
}

static void take_project(struct sandbox *box, struct taken_notices *out)
{
    struct sandbox_notices *pending = sandbox_notices(box);
    out->notices.no_project = out->no_project = pending->no_project;
    out->attached = pending->attached_project;
    pending->no_project = NULL;
    pending->attached_project = NULL;
    if (out->attached)
        out->notices.project = &sandbox_metadata(box)->project;
    reply_decode_attach(out->attached, &out->notices.attached);
}

static void take_launch(struct sandbox *box, struct taken_notices *out)
{
    struct sandbox_notices *pending = sandbox_notices(box);
    out->notices.backend_notice = pending->from_backend;
    pending->from_backend = NULL;
    if (pending->launch_is_described)
        return;
    struct launch_info *launch = &out->launch;
    notices_describe_launch(box, launch);
    if (launch->skipped_count > 0 || launch->has_network_device || launch->host_sockets_reachable) {
        out->notices.unusual_launch = launch;
        pending->launch_is_described = true;
    }
}

void notices_take(struct sandbox *box, bool has_failed, bool ran_python, struct taken_notices *out)
{
    take_mount_notices(box, out);
    take_user_actions(box, out);
    out->notices.has_saved_variables = sandbox_notices(box)->has_saved_variables;
    if (!has_failed)
        take_stop_reason(box, out);
    out->notices.files_expired = sandbox_metadata(box)->files_expired;
    sandbox_metadata(box)->files_expired = false;
    take_restore(sandbox_notices(box), ran_python, out);
    if (!sandbox_was_set_up(box))
        return;
    take_project(box, out);
    take_launch(box, out);
}

void notices_clear(struct taken_notices *taken)
{
    free(taken->notices.mounts);
    free(taken->stopped_for);
    free(taken->restored_snapshot);
    free(taken->no_project);
    json_decref(taken->mounts);
    json_decref(taken->attached);
    json_decref(taken->user_actions);
}

void notices_keep_restore(struct sandbox *box, const char *snapshot, enum rollback_outcome outcome,
                          enum variables_state state)
{
    struct sandbox_notices *pending = sandbox_notices(box);
    free(pending->restored_snapshot);
    pending->restored_snapshot = xstrdup(snapshot);
    pending->restore_outcome = outcome;
    if (state != VARIABLES_KEPT)
        pending->python_variables = state;
}
