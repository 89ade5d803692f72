/* Each action holds the sandbox's lock, so that no snapshot or restore separates the files from
 * their baseline. */
#include "api/changes.h"

#include "api/core/operation_private.h"
#include "api/core/user.h"
#include "sandbox/project.h"
#include "store/project.h"

struct changes_call {
    struct operation *op;
    struct changes_request request;
    bool may_apply, is_granted;
    struct error failure; /* of a helper that died while it wrote to the host */
    api_changes_cb *done;
    void *ctx;
};

static const char *host_path_of(const struct changes_call *call)
{
    return sandbox_metadata(call->op->box)->project.host_path;
}

static void append_flag(struct buffer *command, const char *flag, const char *value)
{
    if (!value)
        return;
    append_shell_word(command, flag);
    append_shell_word(command, value);
}

static char *apply_command(const struct changes_call *call, const char *digest)
{
    const struct changes_request *request = &call->request;
    struct buffer command = { 0 };
    user_begin_command(call->op, "apply", &command);
    user_add_place_flags(call->op, &command);
    append_flag(&command, "--branch", request->branch);
    append_flag(&command, "--digest", digest);
    for (size_t i = 0; i < json_array_size(request->paths); i++) {
        if (i == 0)
            append_shell_word(&command, "--");
        append_shell_word(&command, json_string_value(json_array_get(request->paths, i)) ?: "");
    }
    return command.data;
}

static void note_user_action(const struct changes_call *call, const struct changes_report *report)
{
    auto_buffer struct buffer summary = { 0 };
    changes_summarize(&summary, report);
    if (call->request.action == CHANGES_UNDO)
        user_note_action(call->op->box, "The user took back the last apply.");
    else if (report->branch)
        user_note_action(call->op->box, "The user made the branch %s of the changes.",
                         report->branch);
    else if (report->changes.total > 0)
        user_note_action(call->op->box, "The user applied %s to the project.", summary.data);
}

static void call_back(struct changes_call *call, json_t *written, const struct error *err)
{
    struct changes_result result = { .host_path = host_path_of(call), .encoded = written };
    reply_decode_changes(written, &result.report);
    bool wants_command =
        call->request.action == CHANGES_APPLY
            ? err && err->code == ERR_DENIED
            : call->request.action == CHANGES_DIFF && !err && result.report.changes.total > 0;
    auto_free char *command =
        wants_command && !call->may_apply && result.host_path
            ? apply_command(call, result.report.digest ?: call->request.digest)
            : NULL;
    result.command = command;
    result.may_ask = command && call->is_granted && question_can_be_asked(call->op);
    if (!err && call->request.is_from_user && call->request.action != CHANGES_DIFF)
        note_user_action(call, &result.report);
    call->done(call->ctx, &result, err);
    free(call);
}

static void finish(struct changes_call *call, json_t *written, const struct error *err)
{
    sandbox_unlock(call->op->box);
    call_back(call, written, err);
}

static void on_recovered(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct changes_call *call = ctx;
    struct error failure = call->failure;
    if (!err)
        error_set(&failure, call->failure.code,
                  "%.700s The apply was rolled back, unless it was complete. A diff shows what is "
                  "left.",
                  call->failure.message);
    finish(call, NULL, &failure);
}

static void on_transferred(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct changes_call *call = ctx;
    struct sandbox *box = call->op->box;
    if (written && !json_object_get(written, "error")) /* it finished before it could be stopped */
        err = NULL;
    if (!err || written || !sandbox_is_live(box) || !host_path_of(call) ||
        !project_has_unfinished_apply(&call->op->manager->store, sandbox_id(box))) {
        finish(call, written, err);
        return;
    }
    struct transfer_spec spec = project_transfer(box, "recover");
    call->failure = *err;
    spec.done = on_recovered;
    spec.ctx = call;
    transfer_start(box, &spec);
}

static int check_request(const struct changes_request *request, struct error *err)
{
    bool takes_digest = request->action == CHANGES_UNDO && request->is_from_user;
    if (request->action != CHANGES_APPLY && (request->branch || (request->digest && !takes_digest)))
        return fail(err, ERR_INVALID_ARGUMENT, "%s is only for an apply. Leave it out.",
                    request->branch ? "branch" : "digest");
    if (request->branch && json_array_size(request->paths) > 0)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "A branch takes all of the sandbox's commits and changes. Leave out the paths, "
                    "or the branch.");
    if (request->action == CHANGES_UNDO && json_array_size(request->paths) > 0)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "An undo takes back the whole of the last apply. Leave out the paths.");
    return 0;
}

/* The flags are this server's, which need not be the one that made the sandbox. */
static int check_allowed(struct changes_call *call, struct error *err)
{
    const struct manager *manager = call->op->manager;
    const char *path = host_path_of(call);
    if (!path)
        return fail(err, ERR_NOT_FOUND,
                    "Sandbox '%s' has no project. create_sandbox with project makes one that has; "
                    "copy_files gets files out of this one.",
                    sandbox_label(call->op->box));
    auto_project_grant struct project_grant grant = { 0 };
    int granted = projects_resolve(manager->options.policy, manager->store.path, path, &grant, err);
    call->is_granted = granted == 0;
    call->may_apply = call->request.is_from_user || grant.writable ||
                      (call->request.is_approved && call->is_granted);
    if (call->may_apply || call->request.action == CHANGES_DIFF)
        return 0;
    if (call->request.action == CHANGES_PULL || err->code == ERR_NOT_FOUND)
        return granted;
    auto_free char *command = apply_command(call, call->request.digest);
    return fail(err, ERR_DENIED,
                "Nothing was applied: without --project DIR:rw, only the user can apply. Ask them "
                "to run %s%s",
                strlen(command) < 800 ? "this: " : "the command below.",
                strlen(command) < 800 ? command : "");
}

static void on_locked(void *ctx, const struct error *err)
{
    static const char *const actions[] = { [CHANGES_DIFF] = "diff",
                                           [CHANGES_APPLY] = "apply",
                                           [CHANGES_PULL] = "pull",
                                           [CHANGES_UNDO] = "undo" };
    struct changes_call *call = ctx;
    const struct changes_request *request = &call->request;
    struct error refusal = { 0 };
    if (err) {
        call_back(call, NULL, err);
        return;
    }
    if (check_request(request, &refusal) < 0 || check_allowed(call, &refusal) < 0) {
        finish(call, NULL, &refusal);
        return;
    }
    struct transfer_spec spec =
        project_transfer(call->op->box, request->branch ? "branch" : actions[request->action]);
    json_object_update_new(spec.job, json_pack("{s:O*, s:s*, s:s*, s:i}", "paths", request->paths,
                                               "branch", request->branch, "digest", request->digest,
                                               "format", request->format));
    json_set_flag(spec.job, "is_from_user", request->is_from_user);
    json_set_count(spec.job, "output_limit", request->output_limit);
    spec.file = request->output;
    spec.done = on_transferred;
    spec.ctx = call;
    operation_transfer(call->op, &spec);
}

void api_changes(struct operation *op, const struct changes_request *request, api_changes_cb *done,
                 void *ctx)
{
    struct changes_call *call = xmalloc(sizeof *call);
    *call = (struct changes_call){ .op = op, .request = *request, .done = done, .ctx = ctx };
    operation_lock(op, on_locked, call);
}
