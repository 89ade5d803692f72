#include "base/clock.h"
#include "sandbox/ports/ports.h"
#include "tools/table.h"

static uint16_t port_of(const struct call *call)
{
    return (uint16_t)json_get_count(call->args, "port", 0);
}

static void note_other_ports(struct call *call, const json_t *others)
{
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < MIN(json_array_size(others), 10); i++)
        buffer_printf(&list, "%s%d", i ? ", " : "",
                      (int)json_integer_value(json_array_get(others, i)));
    if (list.length > 0)
        call_note(call, "These ports do listen: %s.", list.data);
}

static void on_waited(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct call *call = ctx;
    struct error failure;
    const char *host = client_of(call)->reached_at.host;
    const char *url =
        err ? NULL : port_expose(task_of(call)->box, port_of(call), *host ? host : NULL, &failure);
    if (!url) {
        call_fail(call, err ?: &failure);
        return;
    }
    bool listening = json_get_flag(reply, "listening");
    json_set_string(call->facts, "url", url);
    json_set_flag(call->facts, "listening", listening);
    bool is_public = ports_are_public(task_of(call)->box);
    const char *where = is_public ? "on the internet, open to whoever has that URL" : "on the host";
    json_set_flag(call->facts, "public", is_public);
    if (listening) {
        call_succeed(call, NULL, "Port %u is at %s %s, for as long as the sandbox runs.",
                     port_of(call), url, where);
        return;
    }
    note_other_ports(call, json_object_get(reply, "others"));
    call_succeed(
        call, NULL,
        "Nothing is listening on port %u yet. Once a server is (start it with run_code and "
        "background: true), it will be at %s %s.",
        port_of(call), url, where);
}

void tool_expose_port(struct call *call, struct sandbox *box)
{
    json_set_count(call->facts, "port", port_of(call));
    if (json_get_flag(call->args, "close")) {
        bool closed = port_close(box, port_of(call));
        json_set_flag(call->facts, "closed", closed);
        call_succeed(call, NULL, "Port %u %s.", port_of(call),
                     closed ? "is no longer exposed" : "was not exposed");
        return;
    }
    uint64_t wait_ms = seconds_to_ms(json_get_number(call->args, "wait_s", 0));
    task_request(call,
                 &(struct request_spec){ .op = "await_port",
                                         .args = json_pack("{s:i, s:I}", "port", port_of(call),
                                                           "wait_ms", (json_int_t)wait_ms),
                                         .timeout_ms = wait_ms,
                                         .done = on_waited });
}
