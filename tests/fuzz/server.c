#include "tests/fuzz/server.h"

#include <glob.h>

#include "mcp/call.h"
#include "mcp/prompts.h"
#include "os/fd.h"
#include "tests/fuzz/fuzz.h"

static void echo(struct call *call)
{
    auto_buffer struct buffer body = { 0 };
    json_append_dump(&body, call->args);
    if (call->tool->is_method)
        call_reply(call, json_object());
    else
        call_succeed(call, &body, "Done.");
}

static void invoke(struct call *call, const struct error *refusal)
{
    if (refusal)
        call_fail(call, refusal);
    else if (!json_get_flag(call->args, "background"))
        echo(call);
}

void answer_waiting_calls(struct mcp_peer *peer)
{
    while (!LIST_EMPTY(&peer->calls))
        echo(LIST_FIRST(&peer->calls));
}

const struct mcp_server *echo_server(void)
{
    static struct mcp_tool tools[64];
    static struct mcp_tool method = { .invoke = invoke, .is_method = true };
    static struct mcp_server server = { .tools = tools,
                                        .list_resources = &method,
                                        .read_resource = &method,
                                        .instructions = "",
                                        .max_output = 256 };
    if (server.prompts)
        return &server;

    glob_t found;
    check(glob("{schemas/*.json,prompts/*.md}", GLOB_BRACE, NULL, &found) == 0);
    server.prompts = json_array();
    server.resource_templates = json_array();
    for (char **path = found.gl_pathv; *path; path++) {
        auto_buffer struct buffer file = { 0 };
        check(read_file_at(AT_FDCWD, *path, MIB, &file) == 0);
        check(server.tool_count < ARRAY_LEN(tools));
        if (starts_with(*path, "schemas/"))
            tools[server.tool_count++] =
                (struct mcp_tool){ json_parse_object(file.data, file.length), invoke, NULL, false };
        else if (starts_with(file.data, "---"))
            json_array_append_new(server.prompts, prompt_parse(*path, file.data));
    }
    globfree(&found);
    return &server;
}
