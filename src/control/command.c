#include "api/exec.h"
#include "archive/unpack.h"
#include "control/verb.h"

static const struct verb {
    const char *name;
    const char *logged_as; /* NULL for a command about the whole server, which is no operation */
    enum operation_kind kind;
    void (*run)(struct control_command *command);
} verbs[] = {
    { "diff", "diff", OPERATION_CONTROL, control_verb_changes },
    { "apply", "apply", OPERATION_CONTROL, control_verb_changes },
    { "undo", "apply --undo", OPERATION_CONTROL, control_verb_changes },
    { "cp", "cp", OPERATION_CONTROL, control_verb_copy },
    { "read", "download", OPERATION_CONTROL, control_verb_read },
    { "shell", "shell", OPERATION_CONTROL, control_verb_shell },
    { "allow", "allow", OPERATION_MANAGE, control_verb_allow },
    { "stop", "stop", OPERATION_MANAGE, control_verb_stop },
    { "rm", "rm", OPERATION_MANAGE, control_verb_remove },
    { "status", NULL, OPERATION_LIST, control_verb_status },
};

static void send_reply(struct control_command *command)
{
    client_clear(&command->client);
    json_decref(command->request);
    *command->running = NULL;
    command->done(command->ctx, command->reply);
    free(command);
}

/* Notices are for the model, so with no reader they stay for its next call. */
static void on_concluded(void *ctx, const struct notices *notices)
{
    struct control_command *command = ctx;
    operation_finish(command->op, command->err.code ? &command->err : NULL, 0);
    operation_free(command->op);
    send_reply(command);
}

void control_finish(struct control_command *command, const struct error *err)
{
    if (err) {
        command->err = *err;
        json_object_update_new(command->reply, report_of_error(&command->err));
    }
    if (command->op)
        operation_conclude(command->op, err, on_concluded, command);
    else
        send_reply(command);
}

static void on_started(void *ctx, const struct error *err)
{
    struct control_command *command = ctx;
    if (err)
        control_finish(command, err);
    else
        command->verb->run(command);
}

/* The audit log gets what the user named: a file in the sandbox, or hosts. */
static struct operation *new_operation(struct control_command *command)
{
    const json_t *request = command->request, *host;
    auto_buffer struct buffer detail = { 0 };
    size_t i;
    if (json_get_string(request, "path", NULL))
        call_detail_append(&detail, "path", json_get_string(request, "path", ""), false);
    json_array_foreach (json_object_get(request, "hosts"), i, host)
        call_detail_append(&detail, json_get_flag(request, "undo") ? "undo" : "host",
                           json_string_value(host) ?: "", false);
    struct call_description call = { .name = command->verb->logged_as, .detail = detail.data };
    return operation_new(&command->client, &(struct operation_spec){
                                               .kind = command->verb->kind,
                                               .sandbox = json_get_string(request, "sandbox", ""),
                                               .call = &call });
}

void control_run(struct manager *manager, json_t *request, int file,
                 struct control_command **running, control_reply_cb *done, void *ctx)
{
    static const struct error unknown = {
        ERR_INVALID_ARGUMENT,
        "The server that runs this sandbox is another version of sandpit, and "
        "lacks this command. Restart it."
    };
    const char *principal = json_get_string(request, "principal", LOCAL_PRINCIPAL);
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
                                         .file = file,
                                         .client = { .manager = manager, .principal = principal },
                                         .running = running,
                                         .done = done,
                                         .ctx = ctx };
    if (!verb->logged_as) {
        verb->run(command);
        return;
    }
    command->op = new_operation(command);
    operation_start(command->op, on_started, command);
}

void control_update(struct control_command *command, const json_t *message)
{
    if (command->op && json_object_get(message, "rows"))
        api_resize(command->op, (uint16_t)json_get_count(message, "rows", 0),
                   (uint16_t)json_get_count(message, "columns", 0));
}

void control_cancel(struct control_command *command)
{
    if (command->op)
        operation_cancel(command->op);
}
