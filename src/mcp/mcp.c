/* Builds outgoing messages, and dispatches incoming requests, notifications and batches. */
#include "mcp/mcp.h"

#include "base/memory.h"
#include "base/text.h"
#include "mcp/call.h"
#include "mcp/methods.h"
#include "mcp/resource_notify.h"
#include "mcp/schema.h"

#define MAX_BATCH 512

static const char *const legacy_versions[] = { MCP_LATEST_LEGACY_VERSION, "2025-06-18",
                                               MCP_VERSION_WITH_BATCHES, "2024-11-05" };

bool mcp_string_is(const json_t *value, const char *text)
{
    return json_is_c_string(value) && streq(json_string_value(value), text);
}

json_t *mcp_server_info(void)
{
    return json_pack("{s:s, s:s}", "name", "sandpit", "version", SANDPIT_VERSION);
}

json_t *mcp_error(json_t *id, enum rpc_code code, const char *format, ...)
{
    auto_buffer struct buffer message = { 0 };
    va_list args;
    va_start(args, format);
    buffer_vprintf(&message, format, args);
    va_end(args);
    return json_pack("{s:s, s:O*, s:{s:i, s:o}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", json_from_bytes(message.data, message.length));
}

json_t *mcp_response(json_t *id, json_t *result, bool modern)
{
    if (modern) {
        json_set_string(result, "resultType", "complete");
        if (!json_object_get(result, "_meta"))
            json_object_set_new(result, "_meta", json_object());
        json_object_set_new(json_object_get(result, "_meta"), MCP_META_PREFIX "serverInfo",
                            mcp_server_info());
    }
    return json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", id, "result", result);
}

/* The TTL is zero, because files change and another server of this name may have other flags. */
json_t *mcp_cacheable_response(json_t *id, json_t *result, bool modern)
{
    if (modern) {
        json_set_count(result, "ttlMs", 0);
        json_set_string(result, "cacheScope", "private");
    }
    return mcp_response(id, result, modern);
}

json_t *mcp_notification(const char *method, json_t *params)
{
    return json_pack("{s:s, s:s, s:o*}", "jsonrpc", "2.0", "method", method, "params", params);
}

bool mcp_knows_legacy(const char *version)
{
    for (size_t i = 0; i < ARRAY_LEN(legacy_versions); i++)
        if (streq(version, legacy_versions[i]))
            return true;
    return false;
}

json_t *mcp_refuse_version(json_t *id, const char *version)
{
    json_t *response = mcp_error(id, RPC_UNSUPPORTED_VERSION,
                                 "Unsupported protocol version. Use " MCP_MODERN_VERSION
                                 ", or begin with initialize for an earlier one.");
    json_object_set_new(json_object_get(response, "error"), "data",
                        json_pack("{s:[s], s:o}", "supported", MCP_MODERN_VERSION, "requested",
                                  json_from_text(version)));
    return response;
}

/* The modern revision has no handshake, so each request carries its version and capabilities. */
json_t *mcp_check_modern(json_t *id, const json_t *meta)
{
    json_t *version = json_object_get(meta, MCP_META_VERSION);
    if (json_is_string(version) && !mcp_string_is(version, MCP_MODERN_VERSION))
        return mcp_refuse_version(id, json_string_value(version));
    if (json_is_string(version) &&
        json_is_object(json_object_get(meta, MCP_META_PREFIX "clientCapabilities")))
        return NULL;
    return mcp_error(id, RPC_INVALID_PARAMS,
                     "params._meta must have " MCP_META_VERSION " and " MCP_META_PREFIX
                     "clientCapabilities.");
}

bool mcp_is_modern(const json_t *message)
{
    const json_t *meta = json_object_get(json_object_get(message, "params"), "_meta");
    return json_object_get(meta, MCP_META_VERSION) ||
           mcp_string_is(json_object_get(message, "method"), "server/discover");
}

json_t *mcp_readable_id(const json_t *message)
{
    json_t *id = json_object_get(message, "id");
    return json_is_string(id) || json_is_integer(id) ? id : NULL;
}

/* Dispatching */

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

    if (!method && (json_object_get(message, "result") || json_object_get(message, "error"))) {
        sink->finish(sink, NULL); /* a response; ignored, because we send no requests */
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
            { batch_notify, batch_finish, sink->scope }, sink, json_array(), count + 1
        };
        for (size_t i = 0; i < count; i++)
            receive_one(peer, json_array_get(message, i), &batch->sink);
        batch_finish(&batch->sink, NULL);
    }
}
