/* Theory of operation
 *
 *   host files <-> helper process <-> socket pair <-> tunnel <-> process in the guest
 *
 * The helper is confined, and does all the parsing on the host's side. It has a second socket, for
 * control messages. The server sends the job over it, and the helper sends progress, data, requests
 * for a connection, and finally its report. The server makes each connection for the helper, so
 * that policy and the audit log apply.
 *
 * A transfer goes through these stages:
 *
 * 1. Queued. One queue serves all sandboxes, and favours the principal with the fewest transfers
 *    running. A final sync skips it, as a stop is waiting.
 * 2. Running. The helper and the tunnel are up.
 * 3. Aborted, if it is cancelled or its sandbox stops. Both sockets are closed and the helper is
 *    killed, after time to clean up if it was writing to the host.
 * 4. Closing. `references` counts the libuv handles and the tunnel. When the last has closed,
 *    `done` runs and the next transfer may start.
 *
 * From transfer_start until `done` has run, a transfer holds its sandbox and inhibits freezing. An
 * abort's error takes precedence over the helper's report. */
#include "sandbox/files/transfer.h"

#include <signal.h>
#include <sys/socket.h>

#include "archive/unpack.h"
#include "base/hash.h"
#include "net/dial.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/tunnel.h"
#include "wire/helper_control.h"

/* Each running transfer has a helper process, so beyond these limits they queue. Stalled transfers
 * must not hold up others: a sandbox's first may start until twice MAX_RUNNING are running, and a
 * principal's first always starts. The limit on calls in flight bounds the queue. */
#define MAX_RUNNING 32
#define MAX_RUNNING_IN_SANDBOX 8
/* Time for a helper that writes to the host to remove what it has written so far. */
#define CLEAN_UP_MS 10000

struct transfer {
    struct transfer_spec spec;
    struct sandbox *box;
    struct sandbox_hook stopping;
    json_t *report;
    struct error err;
    bool is_queued;
    uint64_t principal; /* a hash of its name */
    int file;           /* a copy of the spec's, or -1 */
    TAILQ_ENTRY(transfer) link;

    uv_process_t helper;
    bool running;
    int control;
    uv_poll_t poll;
    uv_timer_t timer;
    struct tunnel *tunnel;
    struct dial *dial;
    struct host_rule rule; /* the rule that allowed the dial */
    unsigned references;   /* open handles, and the tunnel */
};

static TAILQ_HEAD(, transfer) queued = TAILQ_HEAD_INITIALIZER(queued),
                              started = TAILQ_HEAD_INITIALIZER(started);

static void start_queued(void);

static void release(struct transfer *transfer)
{
    if (--transfer->references > 0)
        return;
    json_t *written = json_object_get(transfer->report, "written");
    if (!transfer->err.code && report_check(transfer->report, &transfer->err) == 0 &&
        report_check(written, &transfer->err) == 0 && !written)
        error_set(&transfer->err, ERR_UNAVAILABLE,
                  "The helper that copies and clones died, or could not start. The server's stderr "
                  "may say why.");

    TAILQ_REMOVE(&started, transfer, link);
    closep(&transfer->file);
    json_decref(transfer->spec.job);
    json_decref(transfer->spec.args);
    transfer->spec.done(transfer->spec.ctx, written, json_object_get(transfer->report, "clone"),
                        transfer->err.code ? &transfer->err : NULL);
    sandbox_allow_freeze(transfer->box);
    json_decref(transfer->report);
    free(transfer);
    start_queued();
}

static void on_handle_closed(uv_handle_t *handle)
{
    release(handle->data);
}

static void on_tunnel_closed(void *ctx, const struct error *why)
{
    struct transfer *transfer = ctx;
    transfer->tunnel = NULL;
    release(transfer);
}

static void disconnect(struct transfer *transfer)
{
    if (transfer->dial)
        dial_cancel(transfer->dial);
    transfer->dial = NULL;
    if (transfer->tunnel)
        tunnel_close(transfer->tunnel);
    if (transfer->control >= 0)
        uv_close((uv_handle_t *)&transfer->poll, on_handle_closed);
    closep(&transfer->control);
    sandbox_remove_hook(&transfer->stopping);
}

static void on_clean_up_timeout(uv_timer_t *timer)
{
    uv_process_kill(&((struct transfer *)timer->data)->helper, SIGKILL);
}

static void dequeue(struct transfer *transfer)
{
    TAILQ_REMOVE(&queued, transfer, link);
    TAILQ_INSERT_TAIL(&started, transfer, link);
    transfer->is_queued = false;
    sandbox_remove_hook(&transfer->stopping);
}

static void abort_transfer(struct transfer *transfer, const struct error *why)
{
    if (transfer->is_queued) {
        dequeue(transfer);
        transfer->err = *why;
        uv_close((uv_handle_t *)&transfer->timer, on_handle_closed);
    }
    if (!transfer->running || transfer->err.code)
        return;
    transfer->err = *why;
    disconnect(transfer);
    uv_timer_start(&transfer->timer, on_clean_up_timeout, transfer->spec.outward ? CLEAN_UP_MS : 0,
                   0);
}

void transfer_cancel(struct transfer *transfer)
{
    abort_transfer(transfer, &error_cancelled);
}

static void on_sandbox_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    abort_transfer(container_of(hook, struct transfer, stopping), sandbox_stop_error(box));
}

/* The helper gets a secret only together with a connection to the host that the secret is for. */
static void on_dial_done(void *ctx, int given, const struct route *route, const struct error *err)
{
    struct transfer *transfer = ctx;
    auto_fd int fd = given;
    const struct secret *secret =
        policy_secret_for(transfer->box->manager->options.policy, &route->endpoint);
    if (err)
        egress_note_refused(&transfer->box->egress, &route->endpoint, &transfer->rule, route, err);
    else
        egress_note_clone(&transfer->box->egress, &transfer->rule, route);
    transfer->dial = NULL;
    helper_control_send(
        transfer->control,
        err ? report_of_error(err)
            : json_pack("{s:o*}", "secret", secret ? json_from_text(secret->value) : NULL),
        fd);
}

static void dial_for_helper(struct transfer *transfer, const json_t *request)
{
    struct manager *manager = transfer->box->manager;
    struct dial_spec spec = { .loopback_only = json_get_flag(request, "plain") };
    struct error err = { ERR_INTERNAL, "The helper made an invalid request for a connection." };
    bool valid =
        !transfer->dial && endpoint_parse(json_get_string(request, "dial", ""), &spec.endpoint);
    spec.endpoint.port = (uint16_t)json_get_count(request, "port", 0);
    struct permit permit;
    if (!valid ||
        policy_check_git_host(manager->options.policy, &spec.endpoint, &permit, &err) < 0) {
        if (valid)
            egress_note_refused(&transfer->box->egress, &spec.endpoint, NULL, NULL, &err);
        helper_control_send(transfer->control, report_of_error(&err), -1);
        return;
    }
    spec.reach = permit.reach;
    spec.owner = &transfer->box->egress;
    transfer->rule = *permit.rule;
    transfer->dial = dial_start(manager->loop, &spec, on_dial_done, transfer);
}

static bool read_control(struct transfer *transfer)
{
    json_auto_t *message =
        transfer->control < 0 ? NULL : helper_control_receive(transfer->control, NULL);
    const char *line = json_get_string(message, "progress", NULL);
    const char *data = json_get_string(message, "data", NULL);
    if (line && transfer->spec.progress)
        transfer->spec.progress(transfer->spec.ctx, line, strlen(line));
    else if (data && transfer->spec.data)
        transfer->spec.data(transfer->spec.ctx, data, strlen(data));
    else if (json_object_get(message, "dial"))
        dial_for_helper(transfer, message);
    else if (message && !line && !transfer->report)
        transfer->report = json_incref(message);
    return message;
}

static void on_control(uv_poll_t *poll, int status, int events)
{
    if (!read_control(poll->data) && errno != EAGAIN)
        uv_poll_stop(poll);
}

static void on_helper_exit(uv_process_t *process, int64_t status, int signal_number)
{
    struct transfer *transfer = process->data;
    while (read_control(transfer))
        ;
    transfer->running = false;
    disconnect(transfer);
    uv_close((uv_handle_t *)&transfer->helper, on_handle_closed);
    uv_close((uv_handle_t *)&transfer->timer, on_handle_closed);
}

static int spawn_helper(struct transfer *transfer, int control, int tunnel)
{
    static int programs[] = { -1, -1 };
    static const char *const light_jobs[] = { "in", "packs", "receive", "send" };
    bool is_light = json_get_choice(transfer->spec.job, "kind", light_jobs, ARRAY_LEN(light_jobs)) <
                    ARRAY_LEN(light_jobs);
    if (programs[is_light] < 0)
        programs[is_light] =
            embedded_open_program(is_light ? "sandpit-light-helper" : "sandpit-helper");
    int program = programs[is_light];

    static const char *const passed[] = {
        "SSL_CERT_FILE", "SSL_CERT_DIR",    "GIT_SSL_CAINFO",    "LD_LIBRARY_PATH",
        "HOME",          "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"
    };
    char *environment[ARRAY_LEN(passed) + 1] = { NULL }, **next = environment;
    for (size_t i = 0; i < ARRAY_LEN(passed); i++)
        if (getenv(passed[i]))
            *next++ = xasprintf("%s=%s", passed[i], getenv(passed[i]));

    uv_stdio_container_t stdio[] = { [STDERR_FILENO] = { UV_INHERIT_FD, { .fd = STDERR_FILENO } },
                                     [HELPER_CONTROL_FD] = { UV_INHERIT_FD, { .fd = control } },
                                     [HELPER_TUNNEL_FD] = { UV_INHERIT_FD, { .fd = tunnel } },
                                     [HELPER_PROGRAM_FD] = { UV_INHERIT_FD, { .fd = program } } };
    auto_free char *file = xasprintf("/proc/self/fd/%d", HELPER_PROGRAM_FD);
    uv_process_options_t options = { .exit_cb = on_helper_exit,
                                     .file = file,
                                     .args = (char *[]){ "sandpit-helper", NULL },
                                     .env = environment,
                                     .flags =
                                         UV_PROCESS_DETACHED, /* Ctrl-C is the server's to handle */
                                     .stdio = stdio,
                                     .stdio_count = ARRAY_LEN(stdio) };
    int result = uv_spawn(transfer->timer.loop, &transfer->helper, &options);
    transfer->helper.data = transfer;
    transfer->references++;
    while (next > environment)
        free(*--next);
    if (result < 0)
        uv_close((uv_handle_t *)&transfer->helper, on_handle_closed);
    errno = -result;
    return result;
}

static void add_job_settings(const struct sandbox *box, json_t *job,
                             const struct transfer_spec *spec)
{
    const struct manager *manager = box->manager;
    json_t *shares = json_array();
    for (size_t i = 0; i < manager->options.policy->share_count; i++)
        json_array_append_new(shares, json_from_text(manager->options.policy->shares[i].path));
    json_object_update_missing_new(job, json_pack("{s:o}", "shares", shares));
    json_set_string(job, "state_dir", manager->store.path);
    json_set_count(job, "limit",
                   json_get_count(spec->args, "limit", box->spec.limits.disk_mb * MIB));
    json_set_flag(job, "overwrite", spec->overwrite);
}

static struct tunnel_spec tunnel_for(const struct transfer_spec *spec, const json_t *job)
{
    if (spec->op)
        return (struct tunnel_spec){ .op = spec->op, .args = json_incref(spec->args) };
    bool is_clone = streq(json_get_string(job, "kind", ""), "clone");
    return (struct tunnel_spec){
        .op = spec->outward ? "pack" : "unpack",
        .args = json_pack("{s:b, s:s, s:O, s:b}", "clone", is_clone, "path", spec->guest_path,
                          "limit", json_object_get(job, "limit"), "overwrite", spec->overwrite),
    };
}

static int run(struct transfer *transfer)
{
    const struct transfer_spec *spec = &transfer->spec;
    json_t *job = spec->job;
    int control[2] = { -1, -1 }, data[2] = { -1, -1 };
    bool opened = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) == 0 &&
                  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, data) == 0;
    auto_fd int our_control = control[0], helper_control = control[1], our_data = data[0],
                helper_data = data[1];
    add_job_settings(transfer->box, job, spec);
    if (!opened || helper_control_send(our_control, json_incref(job), transfer->file) < 0 ||
        spawn_helper(transfer, helper_control, helper_data) < 0)
        return fail(&transfer->err, ERR_UNAVAILABLE,
                    "Cannot start the helper that copies and clones: %m. Try again.");

    transfer->running = true;
    transfer->references += 2;
    transfer->control = take_fd(&our_control);
    uv_poll_init(transfer->timer.loop, &transfer->poll, transfer->control);
    transfer->poll.data = transfer;
    uv_poll_start(&transfer->poll, UV_READABLE, on_control);

    struct tunnel_spec tunnel = tunnel_for(spec, job);
    tunnel.fd = take_fd(&our_data);
    tunnel.closed = on_tunnel_closed;
    tunnel.ctx = transfer;
    tunnel.is_final_sync = spec->is_final_sync;
    tunnel.leaves_paused = spec->leaves_paused;
    transfer->tunnel = tunnel_open(transfer->box, &tunnel);
    sandbox_add_hook(transfer->box, HOOK_STOPPING, &transfer->stopping, on_sandbox_stopping);
    return 0;
}

/* How many transfers have started: in all, for this sandbox's principal, and for this sandbox. */
struct load {
    size_t all, of_principal, of_sandbox;
};

static struct load load_of(const struct transfer *waiting)
{
    struct load load = { 0 };
    const struct transfer *transfer;
    TAILQ_FOREACH (transfer, &started, link) {
        load.all++;
        if (transfer->box == waiting->box)
            load.of_sandbox++;
        if (transfer->principal == waiting->principal)
            load.of_principal++;
    }
    return load;
}

static bool has_room(struct load load)
{
    if (load.of_principal == 0)
        return true;
    if (load.of_sandbox == 0)
        return load.all < 2 * MAX_RUNNING;
    return load.all < MAX_RUNNING && load.of_sandbox < MAX_RUNNING_IN_SANDBOX;
}

/* The oldest transfer of the principal that has the fewest running, or NULL if none may start. */
static struct transfer *next_in_queue(void)
{
    struct transfer *transfer, *next = NULL;
    size_t fewest = SIZE_MAX;
    TAILQ_FOREACH (transfer, &queued, link) {
        if (transfer->spec.is_final_sync)
            return transfer;
        struct load load = load_of(transfer);
        if (has_room(load) && load.of_principal < fewest) {
            next = transfer;
            fewest = load.of_principal;
        }
    }
    return next;
}

static void start_queued(void)
{
    for (struct transfer *transfer; (transfer = next_in_queue());) {
        dequeue(transfer);
        if (run(transfer) < 0)
            uv_close((uv_handle_t *)&transfer->timer, on_handle_closed);
    }
}

struct transfer *transfer_start(struct sandbox *box, const struct transfer_spec *spec)
{
    struct transfer *transfer = xmalloc(sizeof *transfer);
    *transfer = (struct transfer){
        .spec = *spec, .box = box, .is_queued = true, .file = -1, .control = -1, .references = 1
    };
    const char *principal = box->metadata->principal ?: "";
    transfer->principal = hash_bytes(principal, strlen(principal));
    uv_timer_init(box->manager->loop, &transfer->timer);
    transfer->timer.data = transfer;
    TAILQ_INSERT_TAIL(&queued, transfer, link);
    sandbox_add_hook(box, HOOK_STOPPING, &transfer->stopping, on_sandbox_stopping);
    sandbox_inhibit_freeze(box);

    if (spec->is_final_sync ? box->state != SANDBOX_SYNCING : !sandbox_is_live(box))
        abort_transfer(transfer, &box->stop_error);
    else if (spec->file && (transfer->file = fcntl(spec->file, F_DUPFD_CLOEXEC, 0)) < 0)
        abort_transfer(
            transfer,
            &(struct error){ ERR_LIMIT,
                             "The server has too many descriptors open. Try again later." });
    start_queued();
    return transfer;
}
