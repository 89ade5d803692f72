#include "mcp/headers.h"

#include "base/base64.h"
#include "base/text.h"
#include "mcp/mcp.h"

#define ENCODED_START "=?base64?"
#define ENCODED_END "?="

bool mcp_headers_mean_modern(const struct mcp_headers *headers, const json_t *message)
{
    return streq(headers->version ?: "", MCP_MODERN_VERSION) || mcp_is_modern(message);
}

static bool header_equals(const char *header, const char *text)
{
    size_t length = strlen(header), around = strlen(ENCODED_START ENCODED_END);
    while (length > 0 && strchr(" \t", header[length - 1]))
        length--;
    auto_buffer struct buffer plain = { 0 };
    if (length < around || !starts_with(header, ENCODED_START) ||
        !starts_with(header + length - strlen(ENCODED_END), ENCODED_END))
        buffer_append(&plain, header, length);
    else if (!base64_decode(&plain, header + strlen(ENCODED_START), length - around))
        return false;
    return plain.length == strlen(text) && streq(buffer_text(&plain), text);
}

/* `text` is NULL if the message lacks that part, which later validation reports. */
static json_t *check_header_matches(json_t *id, const char *name, const char *header,
                                    const char *text)
{
    if (!text || (header && header_equals(header, text)))
        return NULL;
    return mcp_error(id, RPC_HEADER_MISMATCH, "The header %s must repeat the message's '%.80s'.",
                     name, text);
}

static const char *subject_of(const char *method, const json_t *params)
{
    if (streq(method, "tools/call") || streq(method, "prompts/get"))
        return json_get_string(params, "name", NULL);
    return streq(method, "resources/read") ? json_get_string(params, "uri", NULL) : NULL;
}

json_t *mcp_headers_check(const struct mcp_headers *headers, const json_t *message)
{
    json_t *id = mcp_readable_id(message);
    if (!mcp_headers_mean_modern(headers, message))
        return !headers->version || mcp_knows_legacy(headers->version)
                   ? NULL
                   : mcp_refuse_version(id, headers->version);
    if (!id)
        return NULL;
    const json_t *params = json_object_get(message, "params"),
                 *meta = json_object_get(params, "_meta");
    const char *method = json_get_string(message, "method", NULL);
    return check_header_matches(id, "MCP-Protocol-Version", headers->version,
                         json_get_string(meta, MCP_META_VERSION, NULL))
               ?: mcp_check_modern(id, meta)
               ?: check_header_matches(id, "Mcp-Method", headers->method, method)
               ?: check_header_matches(id, "Mcp-Name", headers->name, subject_of(method ?: "", params));
}
