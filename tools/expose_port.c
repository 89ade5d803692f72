/* expose_port: opens or closes a URL that forwards to a port in the sandbox. */
#include "api/ports.h"
#include "base/clock.h"
#include "tools/table.h"

static uint16_t port_of(const struct call *call)
{
    return (uint16_t)call_count(call, "port");
}

static void note_other_ports(struct call *call, const struct port_reply *reply)
{
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < reply->other_count; i++)
        buffer_printf(&list, "%s%u", i ? ", " : "", reply->others[i]);
    if (list.length > 0)
        call_note(call, "These ports do listen: %s.", list.data);
}

static void on_exposed(void *ctx, const struct expose_result *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    json_set_string(call->structured, "url", result->url);
    json_set_flag(call->structured, "listening", result->reply.is_listening);
    json_set_flag(call->structured, "public", result->is_public);
    const char *where =
        result->is_public ? "on the internet, open to whoever has that URL" : "on the host";
    if (result->reply.is_listening) {
        result_succeed(call, NULL, "Port %u is at %s %s, for as long as the sandbox runs.",
                       port_of(call), result->url, where);
        return;
    }
    note_other_ports(call, &result->reply);
    result_succeed(call, NULL,
                   "Nothing is listening on port %u yet. Once a server is (start it with run_code "
                   "and background: true), it will be at %s %s.",
                   port_of(call), result->url, where);
}

void tool_expose_port(struct call *call)
{
    json_set_count(call->structured, "port", port_of(call));
    if (!call_flag(call, "close")) {
        uint64_t wait_ms = seconds_to_ms(json_get_number(call->args, "wait_s", 0));
        api_expose_port(call_operation(call), port_of(call), wait_ms, on_exposed, call);
        return;
    }
    bool closed = api_close_port(call_operation(call), port_of(call));
    json_set_flag(call->structured, "closed", closed);
    result_succeed(call, NULL, "Port %u %s.", port_of(call),
                   closed ? "is no longer exposed" : "was not exposed");
}
