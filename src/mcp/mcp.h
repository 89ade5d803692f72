/* The Model Context Protocol, in both of its eras, over any transport. */
#pragma once

#include <sys/queue.h>

#include "base/json.h"

#define MCP_MODERN_VERSION "2026-07-28"
#define MCP_LATEST_LEGACY_VERSION "2025-11-25"
#define MCP_VERSION_WITH_BATCHES "2025-03-26"
#define MCP_META_PREFIX "io.modelcontextprotocol/"
#define MCP_PROGRESS "notifications/progress"
#define MCP_META_VERSION MCP_META_PREFIX "protocolVersion"

struct call;

struct mcp_tool {
    json_t *schema; /* a file of schemas/ */
    /* It answers the call, now or later. Unless there is a `refusal` to answer with, the arguments
     * have been checked. */
    void (*invoke)(struct call *call, const struct error *refusal);
    const void *data;
    bool is_method; /* its schema has only a name, and its result is the call's `reply` */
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

/* Where the answers to one incoming message go. Both functions take the reference. */
struct mcp_sink {
    /* May drop one of progress, if the client is not keeping up. */
    void (*notify)(struct mcp_sink *sink, json_t *notification);
    /* Called exactly once. The response is NULL if none is due. */
    void (*finish)(struct mcp_sink *sink, json_t *response);
    const char *scope; /* within which a cancellation finds a request by its id */
};

/* The state of changes.c. */
struct resource_notify_state {
    bool is_listed, is_legacy; /* it has a list, and has not been told that this is out of date */
    uint64_t fingerprint;      /* of that list */
    struct mcp_sink check;
    bool is_checking, must_check_again;
    LIST_HEAD(, subscription) subscriptions;
};

/* One connection, or over HTTP one principal. Set the first two members and zero the rest. */
struct mcp_peer {
    const struct mcp_server *server;
    void *client; /* who is calling, for the tools */
    bool takes_batches;
    bool overloaded;  /* set by the transport: only calls that end work are taken */
    size_t max_calls; /* the same holds past this many, unless it is 0 */
    size_t call_count;
    LIST_HEAD(, call) calls;

    struct mcp_sink
        *notify_sink; /* for notifications, if the transport has a way to this one client */
    struct resource_notify_state changes;
};

/* Parses the tool arguments that were sent as strings of JSON. Transports call it where they parse
 * the message, which for a long one is off the loop. The message may be NULL. */
void mcp_parse_arguments(const struct mcp_server *server, json_t *message);

void mcp_receive(struct mcp_peer *peer, json_t *message, struct mcp_sink *sink);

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

/* Takes the result's reference, and adds what the modern era requires of every result. */
json_t *mcp_response(json_t *id, json_t *result, bool modern);

/* The same, for a result that the modern era lets a client keep. */
json_t *mcp_cacheable_response(json_t *id, json_t *result, bool modern);

/* Takes the reference of the params, which may be NULL. */
json_t *mcp_notification(const char *method, json_t *params);

json_t *mcp_server_info(void);

/* For looking at a message that has come in. */
bool mcp_string_is(const json_t *value, const char *text);
bool mcp_is_modern(const json_t *message);
bool mcp_knows_legacy(const char *version);
json_t *mcp_readable_id(const json_t *message);
json_t *mcp_refuse_version(json_t *id, const char *version);

/* The error for a modern request whose `_meta` will not do, or NULL. */
json_t *mcp_check_modern(json_t *id, const json_t *meta);
