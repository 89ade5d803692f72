/* To add an op or a server event, add a row to one of these tables, and describe it in
 * docs/wire.md. An op's handler is declared in core/request.h. */
#include "guest/dispatch.h"

#include "base/text.h"
#include "guest/checkpoint/checkpoint.h"
#include "guest/checkpoint/saved_variables.h"
#include "guest/core/request.h"
#include "guest/exec/job.h"
#include "guest/exec/redelivery.h"
#include "guest/exec/session.h"
#include "guest/limits/activity.h"
#include "guest/limits/events.h"
#include "guest/limits/watchdog.h"
#include "guest/net/tunnel.h"
#include "guest/proc/freezer.h"
#include "guest/snapshot/snapshot.h"
#include "guest/sudo/first_use.h"
#include "guest/system/system.h"

/* The reply tells the server that every earlier request has had its effect. */
static int op_barrier(struct request *request, struct error *err)
{
    request_reply(request, json_object(), NULL);
    return 0;
}

static const struct op ops[] = {
    { "barrier", op_barrier, OP_NO_RESUME },
    /* setup.c */
    { "setup", op_setup, 0 },
    { "set_env", op_set_env, 0 },
    { "set_hosts", op_set_hosts, OP_NO_RESUME },
    { "shutdown", op_shutdown, 0 },
    /* exec/ */
    { "run", op_run, 0 },
    { "wait", op_wait, 0 },
    { "feed", op_feed, 0 },
    { "resize", op_resize, 0 },
    { "signal", op_signal, 0 },
    { "end_context", op_end_context, 0 },
    { "stop", op_stop, OP_URGENT },
    { "daemons", op_daemons, OP_URGENT | OP_NO_RESUME },
    /* fs/ */
    { "read", op_read, 0 },
    { "write", op_write, 0 },
    { "edit", op_edit, 0 },
    { "recent", op_recent, 0 },
    { "name_download", op_name_download, 0 },
    /* net/ */
    { "await_port", op_await_port, 0 },
    { "publish", op_publish, 0 },
    /* checkpoint/ */
    { "checkpoint", op_checkpoint, 0 },
    { "rollback", op_rollback, 0 },
    { "make_start_image", op_make_start_image, 0 },
    /* system/ */
    { "restore_system", op_restore_system, 0 },
    /* limits/ */
    { "measure", op_measure, OP_URGENT | OP_NO_RESUME },
    { "set_disk_quota", op_set_disk_quota, OP_NO_RESUME },
    /* proc/ */
    { "freeze", op_freeze, 0 },
};

/* These ops bypass the request queue: they take over their channel at once, for raw bytes. */
static const struct tunnel_op {
    const char *name;
    tunnel_opener *open;
} tunnel_ops[] = {
    /* fs/ */
    { "pack", open_copy },
    { "unpack", open_copy },
    { "pictures", open_copy },
    { "send_file", open_copy },
    { "project", open_copy },
    { "files", open_files },
    /* net/ */
    { "connect", open_connect },
    { "browser", open_browser },
    /* snapshot/ */
    { "save", open_snapshot },
    { "restore", open_snapshot },
    { "extract", open_snapshot },
    { "send_archive", open_snapshot },
    { "receive_archive", open_snapshot },
};

static void on_goodbye(const json_t *event)
{
    stream_close();
}

static void on_idle_check(const json_t *event)
{
    activity_report(json_get_count(event, "timeout_ms", 0));
}

static void on_stopping(const json_t *event)
{
    job_set_stop_cause(json_get_string(event, "cause", ""));
}

static void on_killed(const json_t *event)
{
    saved_variables_disable();
}

static void on_files_outdated(const json_t *event)
{
    saved_variables_discard();
}

static void on_system_ready(const json_t *event)
{
    sudo_on_prepared(json_get_string(event, "error", NULL));
}

static void on_undelivered(const json_t *event)
{
    redelivery_mark_undelivered(json_get_count(event, "serial", 0));
}

/* "heartbeat" needs no row, because any traffic renews the lease. */
static const struct server_event {
    const char *name;
    void (*handle)(const json_t *event);
} server_events[] = {
    { "goodbye", on_goodbye },
    { "idle_check", on_idle_check },
    { "stopping", on_stopping },
    { "system_ready", on_system_ready },
    { "undelivered", on_undelivered },
    { "killed", on_killed },
    { "files_outdated", on_files_outdated },
};

static void on_event(void *ctx, const char *text, size_t length)
{
    json_auto_t *event = json_parse_object(text, length);
    const char *name = json_get_string(event, "event", "");
    for (size_t i = 0; i < ARRAY_LEN(server_events); i++)
        if (streq(server_events[i].name, name))
            server_events[i].handle(event);
}

static int route(struct channel *channel, json_t *args, struct error *err)
{
    const char *name = json_get_string(args, "op", "");
    for (size_t i = 0; i < ARRAY_LEN(ops); i++) {
        if (streq(ops[i].name, name)) {
            request_accept(channel, &ops[i], args);
            return 0;
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(tunnel_ops); i++)
        if (streq(tunnel_ops[i].name, name))
            return tunnel_ops[i].open(channel, args, err);
    return fail(err, ERR_INTERNAL, "The guest agent knows no request '%.40s'.", name);
}

static void on_channel_opened(void *ctx, struct channel *channel, const char *header, size_t length)
{
    json_auto_t *args = json_parse_object(header, length);
    struct error err;
    if (route(channel, args, &err) < 0)
        channel_abort(channel, &err);
}

/* New code waits while its interpreter saves the state that the previous cell left, or gets back
 * its variables after a stop. A snapshot waits for that state too, and for changes to the system.
 */
static bool must_wait(const struct request *request)
{
    bool freezes = request->op->handler == op_freeze && json_get_flag(request->args, "frozen") &&
                   !freezer_is_frozen();
    if ((freezes || request->op->handler == op_checkpoint) &&
        (session_is_saving(language_find("bash")) || system_is_catching_up()))
        return true;
    const struct language *language = language_find(json_get_string(request->args, "language", ""));
    return saved_variables_delay(request) || (language && session_is_saving(language));
}

static void on_request_starting(const struct request *request)
{
    if (request->op->flags & OP_NO_RESUME)
        return;
    watchdog_resume_idle();
    system_save_soon();
}

static bool job_exists(uint64_t tag)
{
    return job_find_by_tag(tag);
}

void dispatch_start(const struct stream_options *options, struct buffer *boot_report)
{
    static const struct mux_events mux_events = { .opened = on_channel_opened, .oob = on_event };
    static const struct request_hooks request_hooks = {
        .must_wait = must_wait,
        .starting = on_request_starting,
    };
    static const struct limit_hooks hooks = {
        .kill_job = job_kill_soon,
        .oom_killed = job_note_oom_kill,
        .free_disk = checkpoint_evict_image,
        .job_exists = job_exists,
        .any_job = job_any,
        .is_resting = session_is_resting,
        .staging_directory = snapshot_busy_directory,
    };

    request_init(&request_hooks);
    watchdog_init(&hooks);
    stream_start(options, &mux_events, boot_report);
}
