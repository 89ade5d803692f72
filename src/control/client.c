#include "control/client.h"

#include <sys/file.h>

#include "archive/unpack.h"
#include "base/clock.h"
#include "control/command.h"
#include "os/fd.h"
#include "store/control_socket.h"
#include "wire/helper_control.h"

/* A sandbox changes hands when its server exits. */
#define RETRY_FOR_MS 10000
#define RETRY_EVERY_US 20000

/* Finding the sandbox */

static int fail_as_missing(const struct control_target *target, const char *name, struct error *err)
{
    const char *principal = target->principal ?: LOCAL_PRINCIPAL;
    auto_free char *patch = store_patch_path(&target->store, principal, target->id);
    if (!target->metadata && access(patch, F_OK) == 0)
        return fail(err, ERR_EXPIRED,
                    "Sandbox '%s' has expired. Its unapplied changes are in %s, for git apply.",
                    name, patch);
    if (!target->metadata && err->code != ERR_NOT_FOUND)
        return -1;
    return fail(err, ERR_NOT_FOUND,
                "There is no sandbox '%.80s' in %s. `sandpit ls` lists them; another's needs "
                "--principal.",
                name, target->store.path);
}

int control_target_open(struct control_target *target, const struct manager_options *options,
                        const char *principal, const char *id_or_name, struct error *err)
{
    uint64_t used_ms;
    *target =
        (struct control_target){ options, { .root = -1, .sandboxes = -1 }, .principal = principal };
    if (!id_or_name || (principal && !store_name_is_valid(principal)))
        return fail(err, ERR_INVALID_ARGUMENT, "Name a sandbox from `sandpit ls`.");
    if (store_open(&target->store, options->state_dir, err) < 0)
        return -1;
    if (store_resolve(&target->store, principal ?: LOCAL_PRINCIPAL, id_or_name, target->id, err) ==
        0)
        target->metadata = store_peek(&target->store, target->id, &used_ms, err);
    if (target->metadata && !principal)
        target->principal = target->metadata->principal;
    if (!target->metadata || !target->principal ||
        !metadata_is_owned_by(target->metadata, target->principal))
        return fail_as_missing(target, id_or_name, err);
    return 0;
}

void control_target_clear(struct control_target *target)
{
    metadata_unref(target->metadata);
    store_close(&target->store);
}

/* Running the command */

struct local_call {
    struct manager manager;
    struct control_command *command;
    json_t *reply;
};

static void on_reply(void *ctx, json_t *reply)
{
    struct local_call *call = ctx;
    call->reply = reply;
    manager_close(&call->manager);
}

static json_t *run_here(const struct manager_options *options, json_t *request, int file)
{
    static struct local_call call;
    struct error err;
    call = (struct local_call){ 0 };
    if (manager_open(&call.manager, uv_default_loop(), options, &err) < 0)
        return report_of_error(&err);
    control_run(&call.manager, request, file, &call.command, on_reply, &call);
    uv_run(call.manager.loop, UV_RUN_DEFAULT);
    manager_free(&call.manager);
    return call.reply;
}

/* Fails with ERR_NOT_FOUND if no process has the sandbox. */
static int connect_to_server(const struct control_target *target, struct error *err)
{
    for (uint64_t deadline = monotonic_ms() + RETRY_FOR_MS; monotonic_ms() < deadline;
         usleep(RETRY_EVERY_US)) {
        uint64_t server;
        if (!store_find_server(&target->store, target->id, &server))
            return fail(err, ERR_NOT_FOUND, "No server is running the sandbox.");
        int fd = control_socket_connect(&target->store, server);
        if (fd >= 0)
            return fd;
    }
    return fail(err, ERR_UNAVAILABLE,
                "The sandbox is in use by a process that takes no commands, such as `sandpit run` "
                "or a server of an older sandpit. End that one.");
}

static json_t *address(const struct control_target *target, const char *command, json_t *request)
{
    json_set_string(request, "command", command);
    json_set_string(request, "sandbox", target->id);
    json_set_string(request, "principal", target->principal);
    return request;
}

static int send_request(int connection, json_t *request, int file, struct error *err)
{
    if (helper_control_send(connection, json_incref(request), file) < 0 && errno == EMSGSIZE)
        return fail(err, ERR_LIMIT, "There are too many paths. Name their directories.");
    return 0;
}

/* Without this lock, two commands could both find the sandbox stopped. */
static int wait_for_turn(const struct control_target *target)
{
    int turn = openat(target->store.sandboxes, target->id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(turn, LOCK_EX);
    return turn;
}

int control_begin(const struct control_target *target, const char *command, json_t *request,
                  int file, bool may_start, struct error *err)
{
    json_auto_t *owned = address(target, command, request);
    auto_fd int turn = wait_for_turn(target);
    auto_fd int connection = connect_to_server(target, err);
    if (connection < 0 && err->code == ERR_NOT_FOUND && may_start)
        connection = control_socket_connect(&target->store, target->metadata->last_server);
    closep(&turn);
    return connection < 0 || send_request(connection, owned, file, err) < 0 ? -1
                                                                            : take_fd(&connection);
}

json_t *control_await_reply(int connection)
{
    static const struct error lost = { ERR_UNAVAILABLE,
                                       "The sandbox's server exited before it answered. Try again; "
                                       "an apply is never left half done." };
    return helper_control_receive(connection, NULL) ?: report_of_error(&lost);
}

json_t *control_call(const struct control_target *target, const char *command, json_t *request,
                     int file)
{
    struct error err;
    json_auto_t *owned = address(target, command, request);
    auto_fd int turn = wait_for_turn(target);
    auto_fd int connection = connect_to_server(target, &err);
    if (connection < 0 && err.code == ERR_NOT_FOUND)
        return run_here(target->options, owned, file);
    closep(&turn);
    if (connection < 0 || send_request(connection, owned, file, &err) < 0)
        return report_of_error(&err);
    return control_await_reply(connection);
}
