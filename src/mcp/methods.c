#include "mcp/methods.h"

#include "base/memory.h"
#include "base/text.h"
#include "mcp/call.h"
#include "mcp/elicitation.h"
#include "mcp/prompts.h"
#include "mcp/resource_notify.h"
#include "mcp/schema.h"

static void respond(const struct mcp_request *request, json_t *result)
{
    request->sink->finish(request->sink, mcp_response(request->id, result, request->modern));
}

static void respond_cacheable(const struct mcp_request *request, json_t *result)
{
    request->sink->finish(request->sink,
                          mcp_cacheable_response(request->id, result, request->modern));
}

static void refuse_params(const struct mcp_request *request, const char *why)
{
    request->sink->finish(request->sink, mcp_error(request->id, RPC_INVALID_PARAMS, "%s", why));
}

static json_t *server_description(const struct mcp_peer *peer)
{
    return json_pack("{s:{s:{}, s:{}, s:{s:b}}, s:s}", "capabilities", "tools", "prompts",
                     "resources", "listChanged", peer->notify_sink != NULL, "instructions",
                     peer->server->instructions);
}

static void on_initialize(const struct mcp_request *request)
{
    const char *asked = json_get_string(request->params, "protocolVersion", "");
    const char *version = mcp_knows_legacy(asked) ? asked : MCP_LATEST_LEGACY_VERSION;
    request->peer->takes_batches = streq(version, MCP_VERSION_WITH_BATCHES);
    request->peer->can_elicit =
        strcmp(version, MCP_FIRST_VERSION_WITH_ELICITATION) >= 0 &&
        elicitation_is_declared(json_object_get(request->params, "capabilities"));

    json_t *result = server_description(request->peer);
    json_set_string(result, "protocolVersion", version);
    json_object_set_new(result, "serverInfo", mcp_server_info());
    respond(request, result);
}

static void on_discover(const struct mcp_request *request)
{
    json_t *result = server_description(request->peer);
    json_object_set_new(result, "supportedVersions", json_pack("[s]", MCP_MODERN_VERSION));
    respond_cacheable(request, result);
}

static void on_ping(const struct mcp_request *request)
{
    respond(request, json_object());
}

static void on_list_tools(const struct mcp_request *request)
{
    const struct mcp_server *server = request->peer->server;
    json_t *tools = json_array();
    for (size_t i = 0; i < server->tool_count; i++)
        if (!json_get_flag(server->tools[i].schema, "x-unlisted"))
            json_array_append_new(tools, schema_publish(server->tools[i].schema));
    respond_cacheable(request, json_pack("{s:o}", "tools", tools));
}

static json_t *refuse_tool_name(const struct mcp_request *request)
{
    const struct mcp_server *server = request->peer->server;
    auto_buffer struct buffer names = { 0 };
    for (size_t i = 0; i < server->tool_count; i++)
        append_to_list(&names, json_get_string(server->tools[i].schema, "name", ""));
    return mcp_error(request->id, RPC_INVALID_PARAMS,
                     "There is no tool '%.80s'. The tools are: %s.",
                     json_get_string(request->params, "name", ""), buffer_text(&names));
}

static void start_call(const struct mcp_request *request, const struct mcp_tool *tool,
                       json_t *arguments)
{
    const json_t *capabilities =
        json_object_get(request->meta, MCP_META_PREFIX "clientCapabilities");
    bool can_elicit =
        request->modern ? elicitation_is_declared(capabilities) : request->peer->can_elicit;
    call_start(&(struct call){ .peer = request->peer,
                               .sink = request->sink,
                               .tool = tool,
                               .id = request->id,
                               .progress_token = json_object_get(request->meta, "progressToken"),
                               .modern = request->modern,
                               .can_elicit = can_elicit },
               arguments);
}

const struct mcp_tool *methods_find_tool(const struct mcp_server *server, const json_t *name)
{
    for (size_t i = 0; i < server->tool_count; i++)
        if (json_equal(json_object_get(server->tools[i].schema, "name"), name))
            return &server->tools[i];
    return NULL;
}

static void on_call_tool(const struct mcp_request *request)
{
    const struct mcp_tool *tool =
        methods_find_tool(request->peer->server, json_object_get(request->params, "name"));
    json_t *arguments = json_object_get(request->params, "arguments");
    if (!tool)
        request->sink->finish(request->sink, refuse_tool_name(request));
    else if (arguments && !json_is_null(arguments) && !json_is_object(arguments))
        refuse_params(request, "The arguments must be a JSON object.");
    else if (request->modern && json_object_get(request->params, "requestState"))
        elicitation_on_repeat(request, tool);
    else
        start_call(request, tool, arguments);
}

static void on_list_resources(const struct mcp_request *request)
{
    json_auto_t *none = json_object();
    start_call(request, request->peer->server->list_resources, none);
}

static void on_list_templates(const struct mcp_request *request)
{
    respond_cacheable(request, json_pack("{s:O}", "resourceTemplates",
                                         request->peer->server->resource_templates));
}

static void on_read_resource(const struct mcp_request *request)
{
    json_t *uri = json_object_get(request->params, "uri");
    json_auto_t *arguments = json_is_c_string(uri) ? json_pack("{s:O}", "uri", uri) : NULL;
    if (arguments)
        start_call(request, request->peer->server->read_resource, arguments);
    else
        refuse_params(request, "Give the uri as a string. resources/list has some.");
}

static void on_listen(const struct mcp_request *request)
{
    const json_t *wanted = json_object_get(request->params, "notifications");
    if (json_is_object(wanted))
        resource_notify_subscribe(request->peer, request->sink, request->id, wanted);
    else
        refuse_params(request, "Give `notifications` as an object that says which ones to send.");
}

static void on_list_prompts(const struct mcp_request *request)
{
    json_t *prompts = json_array(), *prompt;
    size_t i;
    json_array_foreach (request->peer->server->prompts, i, prompt)
        json_array_append_new(prompts, prompt_publish(prompt));
    respond_cacheable(request, json_pack("{s:o}", "prompts", prompts));
}

static void on_get_prompt(const struct mcp_request *request)
{
    struct error err = { ERR_NOT_FOUND, "There is no such prompt. Pick one from prompts/list." };
    json_t *result = NULL, *prompt;
    size_t i;
    json_array_foreach (request->peer->server->prompts, i, prompt)
        if (json_equal(json_object_get(prompt, "name"), json_object_get(request->params, "name")))
            result = prompt_render(prompt, json_object_get(request->params, "arguments"), &err);
    if (result)
        respond(request, result);
    else
        refuse_params(request, err.message);
}

static const struct method {
    const char *name;
    void (*handle)(const struct mcp_request *request);
    enum {
        ANY_VERSION,
        LEGACY_ONLY,
        MODERN_ONLY
    } protocol_version;
    bool needs_notify_sink;
} methods[] = {
    { "tools/call", on_call_tool, ANY_VERSION, false },
    { "tools/list", on_list_tools, ANY_VERSION, false },
    { "initialize", on_initialize, LEGACY_ONLY, false },
    { "ping", on_ping, LEGACY_ONLY, false },
    { "server/discover", on_discover, MODERN_ONLY, false },
    { "prompts/list", on_list_prompts, ANY_VERSION, false },
    { "prompts/get", on_get_prompt, ANY_VERSION, false },
    { "resources/list", on_list_resources, ANY_VERSION, false },
    { "resources/templates/list", on_list_templates, ANY_VERSION, false },
    { "resources/read", on_read_resource, ANY_VERSION, false },
    { "subscriptions/listen", on_listen, MODERN_ONLY, true },
};

static const struct method *find_method(const struct mcp_request *request, const json_t *name)
{
    for (const struct method *method = methods; method < methods + ARRAY_LEN(methods); method++)
        if (mcp_string_is(name, method->name) &&
            method->protocol_version != (request->modern ? LEGACY_ONLY : MODERN_ONLY) &&
            (request->peer->notify_sink || !method->needs_notify_sink))
            return method;
    return NULL;
}

void methods_serve(struct mcp_request *request, const json_t *name)
{
    request->meta = json_object_get(request->params, "_meta");
    json_t *refusal = request->modern ? mcp_check_modern(request->id, request->meta) : NULL;
    const struct method *method = find_method(request, name);
    if (!refusal && method) {
        method->handle(request);
        return;
    }
    if (!refusal)
        refusal = mcp_error(request->id, RPC_METHOD_NOT_FOUND, "There is no method '%.80s'.",
                            json_string_value(name));
    request->sink->finish(request->sink, refusal);
}
