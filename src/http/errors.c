#include "http/errors.h"

#include "base/memory.h"
#include "mcp/mcp.h"

static const struct http_error {
    unsigned status;
    const char *reason, *header, *value;
} errors[] = {
    { 400, "bad_request", NULL, NULL },
    { 401, "unauthorized", "WWW-Authenticate", "Bearer realm=\"sandpit\"" },
    { 403, "forbidden", NULL, NULL },
    { 405, "bad_method", "Allow", "POST" },
    { 413, "too_large", NULL, NULL },
    { 429, "too_many", "Retry-After", "1" },
    { 503, "draining", "Retry-After", "5" },
};

static const struct http_error *error_for(unsigned status)
{
    for (size_t i = 0; i < ARRAY_LEN(errors); i++)
        if (errors[i].status == status)
            return &errors[i];
    return errors;
}

const char *http_error_reason(unsigned status)
{
    return error_for(status)->reason;
}

void http_reply_json(struct httpd_request *request, unsigned status, json_t *message)
{
    json_auto_t *owned = message;
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, owned);
    httpd_reply(request, status, "application/json", &text);
    const struct http_error *error = error_for(status);
    if (error->header)
        httpd_add_header(request, error->header, error->value);
}

void http_refuse(struct httpd_request *request, unsigned status, const char *format, ...)
{
    auto_buffer struct buffer message = { 0 };
    va_list args;
    va_start(args, format);
    buffer_vprintf(&message, format, args);
    va_end(args);
    http_reply_json(request, status,
                    mcp_error(NULL, RPC_INVALID_REQUEST, "%s", buffer_text(&message)));
}
