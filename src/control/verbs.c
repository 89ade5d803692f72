/* The commands that are one step of src/api each. */
#include <inttypes.h>

#include "api/changes.h"
#include "api/copy.h"
#include "api/core/user.h"
#include "api/files.h"
#include "api/lifecycle.h"
#include "api/network.h"
#include "control/verb.h"
#include "os/fd.h"

static void on_done(void *command, const struct error *err)
{
    control_finish(command, err);
}

/* diff, apply and undo */

static void on_changes(void *ctx, const struct changes_result *result, const struct error *err)
{
    struct control_command *command = ctx;
    json_object_update(command->reply, result->encoded);
    json_set_string(command->reply, "host_path", result->host_path ?: "");
    control_finish(command, err);
}

void control_verb_changes(struct control_command *command)
{
    const json_t *request = command->request;
    const char *name = json_get_string(request, "command", "");
    struct changes_request changes = {
        .action = streq(name, "diff")    ? CHANGES_DIFF
                  : streq(name, "apply") ? CHANGES_APPLY
                                         : CHANGES_UNDO,
        .paths = json_object_get(request, "paths"),
        .branch = json_get_string(request, "branch", NULL),
        .digest = json_get_string(request, "digest", NULL),
        .is_from_user = true,
        .output = MAX(command->file, 0),
        .format = json_get_flag(request, "stat")      ? PATCH_STAT
                  : json_get_flag(request, "by_file") ? PATCH_BY_FILE
                                                      : PATCH_FOR_GIT,
        .output_limit = json_get_count(request, "limit", 0),
    };
    api_changes(command->op, &changes, on_changes, command);
}

/* cp */

static void on_copied(void *ctx, const struct copy_result *result, const struct error *err)
{
    struct control_command *command = ctx;
    const json_t *request = command->request;
    uint64_t files = result->report.files;
    json_object_update(command->reply, result->encoded);
    if (result->backup_path)
        json_set_string(command->reply, "backup_path", result->backup_path);
    if (files > 0 && json_get_flag(request, "outward"))
        user_note_operation(command->op, "The user copied %.300s out of this sandbox.",
                            json_get_string(request, "path", ""));
    else if (files > 0)
        user_note_operation(command->op, "The user copied %.200s (%" PRIu64 " file%s) to %.300s.",
                            json_get_string(request, "name", "a directory's contents"), files,
                            files == 1 ? "" : "s", json_get_string(request, "path", ""));
    control_finish(command, err);
}

void control_verb_copy(struct control_command *command)
{
    const json_t *request = command->request;
    api_copy(command->op,
             &(struct copy_request){ .outward = json_get_flag(request, "outward"),
                                     .host_path = json_get_string(request, "host_path", ""),
                                     .path = json_get_string(request, "path", ""),
                                     .overwrite = json_get_flag(request, "overwrite")
                                                      ? OVERWRITE_ALL
                                                      : OVERWRITE_DEFAULT,
                                     .is_from_user = true,
                                     .name = json_get_string(request, "name", NULL) },
             on_copied, command);
}

/* read, whose file is in memory, so that a write does not block */

static void on_content(void *ctx, const char *bytes, size_t length)
{
    struct control_command *command = ctx;
    command->written += length;
    if (command->written > PROTOCOL_MAX_BODY || write_all(command->file, bytes, length) < 0)
        command->err.code = ERR_LIMIT;
    operation_consumed(command->op, length);
}

static void on_read(void *ctx, const struct buffer *content, const struct error *err)
{
    struct control_command *command = ctx;
    struct error failure = err ? *err : command->err;
    if (failure.code == ERR_LIMIT)
        error_set(&failure, ERR_LIMIT, "A download has at most 64 MiB. Use `sandpit cp`.");
    control_finish(command, failure.code ? &failure : NULL);
}

void control_verb_read(struct control_command *command)
{
    api_read_file(command->op, json_get_string(command->request, "path", ""), PROTOCOL_MAX_BODY,
                  on_content, on_read, command);
}

/* allow, stop and rm */

void control_verb_allow(struct control_command *command)
{
    struct error err;
    struct allow_request request = { .hosts = json_object_get(command->request, "hosts"),
                                     .is_offered = json_get_flag(command->request, "is_offered"),
                                     .undo = json_get_flag(command->request, "undo") };
    control_finish(command, api_allow_hosts(command->op, &request, &err) < 0 ? &err : NULL);
}

void control_verb_stop(struct control_command *command)
{
    api_stop_for_user(command->op, on_done, command);
}

static void on_deleted(void *ctx, const struct killed_sandbox *result, const struct error *err)
{
    struct control_command *command = ctx;
    if (result && result->encoded)
        json_object_update(command->reply, result->encoded);
    if (result && result->unlisted)
        json_set_string(command->reply, "unlisted", result->unlisted->message);
    control_finish(command, err);
}

void control_verb_remove(struct control_command *command)
{
    api_delete_for_user(command->op, on_deleted, command);
}
