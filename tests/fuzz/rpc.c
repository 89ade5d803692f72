/* Input: one message per line. Checks that each is finished once, that a request gets a response
 * with its id unless it is cancelled, and that a notification gets none. */
#include "mcp/dispatch.h"
#include "mcp/headers.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/server.h"

static bool cancelling; /* the current message may be a cancellation */

struct exchange {
    struct mcp_sink sink;
    json_t *message;
};

static void check_response(const json_t *response)
{
    json_t *result = json_object_get(response, "result");
    json_t *error = json_object_get(response, "error");
    check(streq(json_get_string(response, "jsonrpc", ""), "2.0"));
    check(result ? json_is_object(result) && !error : *json_get_string(error, "message", ""));
    check(error || json_object_get(response, "id"));
}

/* Finishing twice shows up as a use after free, and never finishing as a leak. */
static void finish(struct mcp_sink *sink, json_t *given)
{
    auto_free struct exchange *exchange = container_of(sink, struct exchange, sink);
    json_auto_t *message = exchange->message, *response = given;
    json_t *id = json_object_get(message, "id");
    bool has_method = json_object_get(message, "method");

    if (json_is_array(response))
        check(json_array_size(response) <= json_array_size(message));
    else if (response)
        check_response(response);
    for (size_t i = 0; i < json_array_size(response); i++)
        check_response(json_array_get(response, i));

    if (has_method && (json_is_string(id) || json_is_integer(id)))
        check(response ? json_equal(json_object_get(response, "id"), id) : cancelling);
    else
        check(!json_object_get(response, "result"));
}

void fuzz(struct buffer input)
{
    struct mcp_peer peer = { .server = echo_server(), .overloaded = take_byte(&input) % 2 };
    while (input.length > 0) {
        auto_free char *line = take_line(&input);
        json_auto_t *message = json_loads(line, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
        if (!message)
            continue;
        const char *header = json_get_string(message, "id", NULL); /* any text will do */
        json_auto_t *refusal =
            mcp_headers_check(&(struct mcp_headers){ MCP_MODERN_VERSION, header, header }, message);
        if (refusal)
            check_response(refusal);
        struct exchange *exchange = xmalloc(sizeof *exchange);
        *exchange = (struct exchange){ { .finish = finish, .scope = "" }, json_incref(message) };
        cancelling = json_is_array(message) ||
                     streq(json_get_string(message, "method", ""), "notifications/cancelled");
        mcp_receive(&peer, message, &exchange->sink);
    }
    cancelling = false;
    answer_waiting_calls(&peer);
}
