#include "http/errors.h"

#include "base/memory.h"
#include "mcp/mcp.h"

static const struct refusal {
    unsigned status;
    const char *reason, *header, *value;
} refusals[] = {
    { 400, "bad_request", NULL, NULL },
    { 401, "unauthorized", "WWW-Authenticate", "Bearer realm=\"sandpit\"" },
    { 403, "forbidden", NULL, NULL },
    { 405, "bad_method", "Allow", "POST" },
    { 413, "too_large", NULL, NULL },
    { 429, "too_many", "Retry-After", "1" },
    { 503, "draining", "Retry-After", "5" },
};

static const struct refusal *refusal_for(unsigned status)
{
    for (size_t i = 0; i < ARRAY_LEN(refusals); i++)
        if (refusals[i].status == status)
            return &refusals[i];
    return refusals;
}

const char *refusal_reason(unsigned status)
{
    return refusal_for(status)->reason;
}

void reply_json(struct web_request *request, unsigned status, json_t *message)
{
    json_auto_t *owned = message;
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, owned);
    web_reply(request, status, "application/json", &text);
    const struct refusal *refusal = refusal_for(status);
    if (refusal->header)
        web_add_header(request, refusal->header, refusal->value);
}

void refuse(struct web_request *request, unsigned status, const char *format, ...)
{
    auto_buffer struct buffer message = { 0 };
    va_list args;
    va_start(args, format);
    buffer_vprintf(&message, format, args);
    va_end(args);
    reply_json(request, status, mcp_error(NULL, RPC_INVALID_REQUEST, "%s", buffer_text(&message)));
}
