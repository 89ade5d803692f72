/* The Model Context Protocol, independent of the transport. Two families of protocol revision are
 * supported. "Legacy" revisions begin with an initialize handshake. The "modern" revision has none,
 * and names its version in every request. */
#pragma once

#include <sys/queue.h>

#include "base/json.h"

#define MCP_MODERN_VERSION "2026-07-28"
#define MCP_LATEST_LEGACY_VERSION "2025-11-25"
#define MCP_VERSION_WITH_BATCHES "2025-03-26"
#define MCP_FIRST_VERSION_WITH_ELICITATION "2025-06-18"
#define MCP_META_PREFIX "io.modelcontextprotocol/"
#define MCP_PROGRESS "notifications/progress"
#define MCP_META_VERSION MCP_META_PREFIX "protocolVersion"

struct call;

struct mcp_tool {
    json_t *schema; /* from a file in schemas/ */
    /* Must answer the call, now or later. If `refusal` is set, that is the answer. Otherwise the
     * arguments have been checked. */
    void (*invoke)(struct call *call, const struct error *refusal);
    const void *data;
    bool is_method; /* a protocol method: its schema has only a name, and its result is `reply` */
};

struct mcp_server {
    const struct mcp_tool *tools;
    size_t tool_count;
    const struct mcp_tool *list_resources, *read_resource;
    json_t *resource_templates;
    json_t *prompts; /* from prompt_parse */
    const char *instructions;
    size_t max_output;
};

/* Receives the output for one incoming message. Both functions take the JSON reference. */
struct mcp_sink {
    /* Also sends our own requests. May drop a progress notification if the client is not keeping
     * up. */
    void (*notify)(struct mcp_sink *sink, json_t *notification);
    /* Called exactly once. The response is NULL if none is due. */
    void (*finish)(struct mcp_sink *sink, json_t *response);
    const char *scope; /* a cancellation matches request ids only within the same scope */
    /* Optional: whether the client has hung up, even if the loop has not seen that yet. */
    bool (*is_gone)(const struct mcp_sink *sink);
};

/* The state of resource_notify.c. */
struct resource_notify_state {
    /* `is_listed`: the client has a list, and has not been told that it is stale. */
    bool is_listed, is_legacy;
    uint64_t fingerprint; /* of that list */
    struct mcp_sink check;
    bool is_checking, must_check_again;
    LIST_HEAD(, subscription) subscriptions;
};

/* One stdio connection, or one principal over HTTP. The owner zeroes this, and sets `server` and
 * `client`. */
struct mcp_peer {
    const struct mcp_server *server;
    void *client; /* the caller's identity, passed to the tools */
    bool takes_batches;
    bool can_elicit;  /* for legacy requests, whose client said so in its initialize */
    bool overloaded;  /* set by the transport: only calls that end work are accepted */
    size_t max_calls; /* past this many calls, the peer counts as overloaded; 0 for no limit */
    size_t call_count;
    LIST_HEAD(, call) calls;
    LIST_HEAD(, elicitation) elicitations;

    /* For notifications outside any request. NULL if the transport cannot send those. */
    struct mcp_sink *notify_sink;
    struct resource_notify_state changes;
};

struct mcp_request {
    struct mcp_peer *peer;
    struct mcp_sink *sink;
    json_t *id, *params, *meta;
    bool modern;
};

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_LEGACY_NO_RESOURCE = -32002,
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_VERSION = -32022,
};

/* The id may be NULL. */
PRINTF_LIKE(3) json_t *mcp_error(json_t *id, enum rpc_code code, const char *format, ...);

/* Takes the reference to `result`, and adds the members that the modern revision requires. */
json_t *mcp_response(json_t *id, json_t *result, bool modern);

/* mcp_response for a result that the modern revision lets a client cache. */
json_t *mcp_cacheable_response(json_t *id, json_t *result, bool modern);

/* Takes the reference to `params`, which may be NULL. */
json_t *mcp_notification(const char *method, json_t *params);

json_t *mcp_server_info(void);

/* Helpers for inspecting an incoming message. */
bool mcp_string_is(const json_t *value, const char *text);
bool mcp_is_modern(const json_t *message);
bool mcp_is_response(const json_t *message);
bool mcp_knows_legacy(const char *version);
json_t *mcp_readable_id(const json_t *message);
json_t *mcp_refuse_version(json_t *id, const char *version);

/* Returns the error for a modern request with an invalid `_meta`, or NULL. */
json_t *mcp_check_modern(json_t *id, const json_t *meta);
