/* Builds outgoing messages, and inspects incoming ones. */
#include "mcp/mcp.h"

#include "base/memory.h"
#include "base/text.h"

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

bool mcp_is_response(const json_t *message)
{
    return !json_object_get(message, "method") &&
           (json_object_get(message, "result") || json_object_get(message, "error"));
}

json_t *mcp_readable_id(const json_t *message)
{
    json_t *id = json_object_get(message, "id");
    return json_is_string(id) || json_is_integer(id) ? id : NULL;
}
