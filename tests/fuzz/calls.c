/* Runs the real tools and API between a client and a guest agent that both send anything. No input
 * may crash the server, each request must be finished once, and each frame to the guest be valid.
 *
 * Each line is a JSON object. One with "method" is a message from the client. One with "event" is
 * an event from the guest. Any other is the guest's reply to its oldest open request, with "body"
 * as the data. A string that starts with '*' is repeated until it is longer than a frame. */
#include <signal.h>
#include <sys/socket.h>

#include "archive/remove.h"
#include "mcp/dispatch.h"
#include "os/fd.h"
#include "policy/load.h"
#include "sandbox/client.h"
#include "sandbox/core/stop.h"
#include "tests/fuzz/fuzz.h"
#include "tools/table.h"

#define MAX_OPEN 64
#define REPEATED_LENGTH (11 * KIB) /* a control character takes six bytes in JSON */
#define TURNS 4

struct instance {
    uv_timer_t later;
    int ends[2];
    struct mux *link;
    struct channel *open[MAX_OPEN];
    size_t open_count;
    launch_cb *launched;
    destroy_cb *destroyed;
    void *ctx;
};

static struct instance *guest; /* the latest */
static struct manager manager;
static char state_dir[] = "/tmp/sandpit-fuzz-XXXXXX";
static size_t unfinished;

static void ignore_bytes(void *ctx, const char *bytes, size_t length)
{
}

static void ignore_reset(void *ctx, const struct error *reason)
{
}

static void reply(struct channel *channel, const json_t *trailer)
{
    auto_buffer struct buffer text = { 0 }, body = { 0 };
    const json_t *data = json_object_get(trailer, "body");
    buffer_append(&body, json_string_value(data), json_string_length(data));
    json_append_dump(&text, trailer);
    channel_write(channel, &body);
    channel_end(channel, text.data, text.length);
    channel_release(channel);
}

static void on_opened(void *ctx, struct channel *channel, const char *header, size_t length)
{
    static const struct channel_events events = { .data = ignore_bytes,
                                                  .end = ignore_bytes,
                                                  .reset = ignore_reset };
    struct instance *instance = ctx;
    json_auto_t *args = json_parse_object(header, length);
    json_auto_t *ready = json_pack("{s:[s]}", "languages", "python");
    check(*json_get_string(args, "op", ""));
    channel_adopt(channel, &events, NULL);
    if (streq(json_get_string(args, "op", ""), "setup") || instance->open_count == MAX_OPEN)
        reply(channel, ready);
    else
        instance->open[instance->open_count++] = channel;
}

static void on_launched(uv_timer_t *timer)
{
    struct instance *instance = container_of(timer, struct instance, later);
    instance->launched(instance->ctx, take_fd(&instance->ends[0]), NULL);
}

static struct instance *launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx)
{
    static const struct mux_events events = { .opened = on_opened, .oob = ignore_bytes };
    guest = xmalloc(sizeof *guest);
    *guest = (struct instance){ .link = mux_new(MUX_GUEST, &events, guest),
                                .launched = done,
                                .ctx = ctx };
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, guest->ends) == 0);
    protocol_send_event(guest->link,
                        json_pack("{s:s, s:i}", "event", "hello", "protocol", PROTOCOL_VERSION));
    uv_timer_init(loop, &guest->later);
    uv_timer_start(&guest->later, on_launched, 0, 0);
    return guest;
}

static void on_destroyed(uv_handle_t *handle)
{
    auto_free struct instance *instance =
        container_of((uv_timer_t *)handle, struct instance, later);
    closep(&instance->ends[0]);
    closep(&instance->ends[1]);
    mux_free(instance->link);
    instance->destroyed(instance->ctx);
}

static void destroy(struct instance *instance, destroy_cb *done, void *ctx)
{
    if (guest == instance)
        guest = NULL;
    instance->destroyed = done;
    instance->ctx = ctx;
    uv_close((uv_handle_t *)&instance->later, on_destroyed);
}

static int probe(const struct backend *backend, struct error *err)
{
    return 0;
}

static const struct backend fake = { .name = "fake",
                                     .capabilities.isolation = "none",
                                     .probe = probe,
                                     .launch = launch,
                                     .destroy = destroy };
const struct backend *const backends[] = { &fake, NULL };

static void run_loop(void)
{
    static char bytes[MUX_WINDOW];
    for (int turn = 0; turn < TURNS; turn++) {
        uv_run(manager.loop, UV_RUN_NOWAIT);
        if (!guest)
            continue;
        struct error err;
        ssize_t count = read(guest->ends[1], bytes, sizeof bytes);
        check(count <= 0 || mux_feed(guest->link, bytes, (size_t)count, &err) == 0);
        write_some(guest->ends[1], mux_output(guest->link));
    }
}

static void lengthen_strings(json_t *value)
{
    const char *text = json_string_value(value), *key;
    size_t length = json_string_length(value), i;
    json_t *inner;
    if (length > 1 && *text == '*') {
        auto_buffer struct buffer longer = { 0 };
        const char *last = strrchr(text, '*'); /* what lies between two stars is a prefix */
        buffer_append(&longer, text + 1, last > text ? (size_t)(last - text) - 1 : 0);
        while (longer.length < REPEATED_LENGTH && last + 1 < text + length)
            buffer_append(&longer, last + 1, (size_t)(text + length - last) - 1);
        json_string_setn_nocheck(value, buffer_text(&longer), longer.length);
    }
    json_array_foreach (value, i, inner)
        lengthen_strings(inner);
    json_object_foreach (value, key, inner)
        lengthen_strings(inner);
}

static void on_notify(struct mcp_sink *sink, json_t *notification)
{
    json_decref(notification);
}

static void on_finish(struct mcp_sink *sink, json_t *response)
{
    check(unfinished-- > 0);
    json_decref(response);
    free(sink);
}

static void take_line_of_input(struct mcp_peer *peer, json_t *line)
{
    lengthen_strings(line);
    if (json_object_get(line, "method")) {
        struct mcp_sink *sink = xmalloc(sizeof *sink);
        *sink = (struct mcp_sink){ on_notify, on_finish, .scope = "" };
        json_set_string(line, "jsonrpc", "2.0");
        unfinished++;
        mcp_parse_arguments(peer->server, line);
        mcp_receive(peer, line, sink);
    } else if (guest && json_object_get(line, "event")) {
        protocol_send_event(guest->link, json_incref(line));
    } else if (guest && guest->open_count > 0) {
        reply(guest->open[0], line);
        memmove(guest->open, guest->open + 1, --guest->open_count * sizeof(struct channel *));
    }
}

static void remove_state(void)
{
    tree_remove(AT_FDCWD, state_dir, NULL);
}

static const struct mcp_server *set_up(void)
{
    static struct mcp_server server = { .instructions = "", .max_output = 24000 };
    static struct policy policy;
    static struct redactor *redactor;
    if (server.tools)
        return &server;

    struct error err;
    signal(SIGPIPE, SIG_IGN);
    check(mkdtemp(state_dir) && atexit(remove_state) == 0);
    check(policy_load(&policy, &(struct policy_flags){ 0 }, true, &err) == 0);
    policy.git_hosts.count = 0; /* so that no clone dials anything */
    check(redactor_new(REDACT_SECRETS, &policy, NULL, &redactor, &err) == 0);
    struct manager_options options = {
        .state_dir = state_dir,
        .backends = { .list = { { .backend = &fake } }, .count = 1 },
        .host.image_dir = state_dir,
        .idle_timeout_ms = DAY_MS,
        .max_lifetime_ms = DAY_MS,
        .max_sandboxes = 2,
        .max_output = server.max_output,
        .limits = { .memory_mb = 100, .disk_mb = 100, .pids = 100, .open_files = 100 },
        .policy = &policy,
        .redactor = redactor,
    };
    check(manager_open(&manager, uv_default_loop(), &options, &err) == 0);
    server.prompts = json_array();
    tools_load(&server, &policy, false);
    return &server;
}

static void delete_sandboxes(void)
{
    static const struct error why = { ERR_UNAVAILABLE, "The input has ended." };
    for (struct sandbox *box = sandbox_first(&manager); box; box = sandbox_next(box)) {
        sandbox_stop(box, STOP_DELETE);
        sandbox_abort(box, &why);
    }
}

void fuzz(struct buffer input)
{
    struct client client = { .manager = &manager, .principal = LOCAL_PRINCIPAL, .directory = "/" };
    struct mcp_peer peer = { .server = set_up(), .client = &client };
    while (input.length > 0) {
        auto_free char *text = take_line(&input);
        json_auto_t *line = json_parse_object(text, strlen(text));
        if (line) {
            take_line_of_input(&peer, line);
            run_loop();
        }
    }
    /* A call that is never answered makes this hang, which libFuzzer reports. A cancelled call
     * uses the peer until its work has ended. */
    while (unfinished > 0 || peer.call_count > 0 || sandbox_first(&manager)) {
        delete_sandboxes();
        run_loop();
    }
    client_clear(&client);
}
