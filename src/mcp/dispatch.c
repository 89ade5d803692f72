#include "mcp/dispatch.h"

#include "base/memory.h"
#include "base/text.h"
#include "mcp/call.h"
#include "mcp/elicitation.h"
#include "mcp/methods.h"
#include "mcp/resource_notify.h"
#include "mcp/schema.h"

#define MAX_BATCH 512

/* Returns why a message is not a valid request or notification, or NULL if it is valid. */
static const char *validate_message(const json_t *message)
{
    json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
    if (!mcp_string_is(json_object_get(message, "jsonrpc"), "2.0"))
        return "A message must be an object with \"jsonrpc\": \"2.0\".";
    if (!json_is_string(json_object_get(message, "method")))
        return "A message must have a method, as a string.";
    if (id && !json_is_string(id) && !json_is_integer(id))
        return "An id must be a string or an integer.";
    if (id && params && !json_is_null(params) && !json_is_object(params))
        return "The params must be an object.";
    return NULL;
}

static void receive_one(struct mcp_peer *peer, json_t *message, struct mcp_sink *sink)
{
    json_t *id = json_object_get(message, "id"), *method = json_object_get(message, "method");
    json_t *params = json_object_get(message, "params");
    const char *problem = validate_message(message);

    if (mcp_is_response(message)) {
        elicitation_on_response(peer, message);
        sink->finish(sink, NULL);
    } else if (problem) {
        sink->finish(sink, mcp_error(mcp_readable_id(message), RPC_INVALID_REQUEST, "%s", problem));
    } else if (id) {
        methods_serve(&(struct mcp_request){ .peer = peer,
                                             .sink = sink,
                                             .id = id,
                                             .params = params,
                                             .modern = mcp_is_modern(message) },
                      method);
    } else {
        if (mcp_string_is(method, "notifications/cancelled")) {
            call_cancel_by_id(peer, json_object_get(params, "requestId"), sink->scope);
            resource_notify_unsubscribe(peer, json_object_get(params, "requestId"));
        }
        sink->finish(sink, NULL);
    }
}

struct batch {
    struct mcp_sink sink, *outer;
    json_t *responses;
    size_t unfinished;
};

static void batch_notify(struct mcp_sink *sink, json_t *notification)
{
    struct batch *batch = container_of(sink, struct batch, sink);
    batch->outer->notify(batch->outer, notification);
}

static void batch_finish(struct mcp_sink *sink, json_t *response)
{
    struct batch *batch = container_of(sink, struct batch, sink);
    if (response)
        json_array_append_new(batch->responses, response);
    if (--batch->unfinished > 0)
        return;
    json_auto_t *responses = batch->responses;
    batch->outer->finish(batch->outer, json_array_size(responses) ? json_incref(responses) : NULL);
    free(batch);
}

static void parse_arguments_of(const struct mcp_server *server, json_t *message)
{
    json_t *params = json_object_get(message, "params");
    const struct mcp_tool *tool = methods_find_tool(server, json_object_get(params, "name"));
    if (tool && mcp_string_is(json_object_get(message, "method"), "tools/call"))
        schema_parse_quoted(tool->schema, json_object_get(params, "arguments"));
}

void mcp_parse_arguments(const struct mcp_server *server, json_t *message)
{
    parse_arguments_of(server, message);
    for (size_t i = 0; i < json_array_size(message); i++)
        parse_arguments_of(server, json_array_get(message, i));
}

void mcp_receive(struct mcp_peer *peer, json_t *message, struct mcp_sink *sink)
{
    size_t count = json_array_size(message);
    if (!json_is_array(message)) {
        receive_one(peer, message, sink);
    } else if (!peer->takes_batches || count == 0 || count > MAX_BATCH) {
        sink->finish(sink,
                     mcp_error(NULL, RPC_INVALID_REQUEST,
                               "Only revision " MCP_VERSION_WITH_BATCHES " has batches, of 1 to "
                               "%d messages. Send one message at a time.",
                               MAX_BATCH));
    } else {
        struct batch *batch = xmalloc(sizeof *batch);
        *batch = (struct batch){
            { batch_notify, batch_finish, .scope = sink->scope }, sink, json_array(), count + 1
        };
        for (size_t i = 0; i < count; i++)
            receive_one(peer, json_array_get(message, i), &batch->sink);
        batch_finish(&batch->sink, NULL);
    }
}
