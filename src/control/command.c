#include "control/command.h"

#include "api/changes.h"
#include "archive/unpack.h"

struct control_command {
    const struct verb *verb;
    json_t *request, *reply;
    int output;
    struct client client;
    struct operation *op;
    struct error err;
    struct control_command **running;
    control_reply_cb *done;
    void *ctx;
};

static const struct verb {
    const char *name, *logged_as;
    enum changes_action action;
} verbs[] = {
    { "diff", "diff", CHANGES_DIFF },
    { "apply", "apply", CHANGES_APPLY },
    { "undo", "apply --undo", CHANGES_UNDO },
};

/* Notices are for the model, so with no reader they stay for its next call. */
static void on_concluded(void *ctx, const struct notices *notices)
{
    auto_free struct control_command *command = ctx;
    operation_finish(command->op, command->err.code ? &command->err : NULL, 0);
    operation_free(command->op);
    client_clear(&command->client);
    json_decref(command->request);
    *command->running = NULL;
    command->done(command->ctx, command->reply);
}

static void finish(struct control_command *command, const struct error *err)
{
    if (err) {
        command->err = *err;
        json_object_update_new(command->reply, report_of_error(err));
    }
    operation_conclude(command->op, err, on_concluded, command);
}

static void on_changes(void *ctx, const struct changes_result *result, const struct error *err)
{
    struct control_command *command = ctx;
    json_object_update(command->reply, result->encoded);
    json_set_string(command->reply, "host_path", result->host_path ?: "");
    finish(command, err);
}

static void on_started(void *ctx, const struct error *err)
{
    struct control_command *command = ctx;
    const json_t *request = command->request;
    if (err) {
        finish(command, err);
        return;
    }
    api_changes(command->op,
                &(struct changes_request){
                    .action = command->verb->action,
                    .paths = json_object_get(request, "paths"),
                    .branch = json_get_string(request, "branch", NULL),
                    .digest = json_get_string(request, "digest", NULL),
                    .is_from_user = true,
                    .output = MAX(command->output, 0),
                    .format = json_get_flag(request, "stat") ? PATCH_STAT : PATCH_FOR_GIT },
                on_changes, command);
}

void control_run(struct manager *manager, json_t *request, int output,
                 struct control_command **running, control_reply_cb *done, void *ctx)
{
    static const struct error unknown = {
        ERR_INVALID_ARGUMENT,
        "The server that runs this sandbox is another version of sandpit, and "
        "lacks this command. Restart it."
    };
    const char *principal = json_get_string(request, "principal", "");
    const struct verb *verb = NULL;
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++)
        if (streq(verbs[i].name, json_get_string(request, "command", "")))
            verb = &verbs[i];
    if (!verb || !store_name_is_valid(principal)) {
        done(ctx, report_of_error(&unknown));
        return;
    }

    struct control_command *command = *running = xmalloc(sizeof *command);
    *command = (struct control_command){ .verb = verb,
                                         .request = json_incref(request),
                                         .reply = json_object(),
                                         .output = output,
                                         .client = { .manager = manager, .principal = principal },
                                         .running = running,
                                         .done = done,
                                         .ctx = ctx };
    command->op = operation_new(
        &command->client,
        &(struct operation_spec){ .kind = OPERATION_CONTROL,
                                  .sandbox = json_get_string(request, "sandbox", ""),
                                  .call = &(struct call_description){ .name = verb->logged_as } });
    operation_start(command->op, on_started, command);
}

void control_cancel(struct control_command *command)
{
    operation_cancel(command->op);
}
