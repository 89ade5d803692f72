/* Makes a start image (exec/start_image.h), in a sandbox that the server has launched for that. */
#include "base/memory.h"
#include "guest/checkpoint/python_image.h"
#include "guest/core/request.h"
#include "guest/exec/interpreter_spawn.h"
#include "guest/exec/session.h"
#include "guest/exec/start_image.h"
#include "os/fd.h"

#define TIMEOUT_MS 30000

static struct {
    struct request *request;
    char *name;
} making;

static void on_cancelled(void *unused)
{
    making.request = NULL;
}

static void on_written(const char *reason)
{
    auto_free char *image = xasprintf("%s/" NEW_START_IMAGE, guest.logs);
    struct error err;
    if (!making.request)
        return;
    if (!reason && start_image_seal(image) < 0)
        reason = strerrordesc_np(errno);
    if (reason) {
        error_set(&err, ERR_UNAVAILABLE, "%s", reason);
        request_fail(making.request, &err);
    } else {
        request_reply(making.request, json_pack("{s:s}", "name", making.name), NULL);
    }
}

int op_make_start_image(struct request *request, struct error *err)
{
    const struct language *python = python_language();
    const char *preload = json_get_string(request->args, "preload", "");
    auto_free char *program = language_locate(python, err);
    if (!program)
        return -1;
    auto_driver_command struct driver_command command;
    driver_command_init(&command, program, &(struct interpreter_spec){ .language = python });
    free(making.name);
    making.name = start_image_name(command.argv, preload);
    if (start_image_is_current(making.name)) {
        request_reply(request, json_object(), NULL);
        return 0;
    }

    start_image_depend_on(program, false);
    session_warm_up(python, preload, start_image_depend_on);
    if (!session_interpreter(python))
        return fail(err, ERR_UNAVAILABLE, "Python could not be started");
    making.request = request;
    request->cancelled = on_cancelled;
    python_image_write(
        session_interpreter(python),
        &(struct image_request){ guest.logs, IMAGE_FOR_START, TIMEOUT_MS, on_written });
    return 0;
}
