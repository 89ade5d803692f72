#include "egress/proxy/request.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"

bool request_is_last(const struct http_head *head, const struct route *route)
{
    return route->is_download_only && streq(head->method, "POST");
}

static bool is_forwarded_header(const struct request_plan *plan, const struct http_field *field)
{
    if (strncasecmp(field->name, "Proxy-", strlen("Proxy-")) == 0)
        return false;
    if (http_field_is(field, "Connection"))
        return !request_is_last(plan->head, plan->route);
    /* The registry's pages contain the token, and a range that split it would evade the mask. */
    if (plan->has_path_token && strcasestr(field->name, "Range"))
        return false;
    /* After an upgrade to HTTP/2, the proxy could not see which host later requests name. */
    if (http_field_is(field, "Upgrade"))
        return plan->has_secret ? strcasecmp(field->value, "websocket") == 0
                                : !strcasestr(field->value, "h2");
    return !plan->has_secret ||
           !(http_field_is(field, "Accept-Encoding") || http_field_is(field, "TE") ||
             http_field_is(field, "Sec-WebSocket-Extensions"));
}

static void write_field(const struct request_plan *plan, const struct http_field *field,
                        struct buffer *into)
{
    const struct policy *policy = plan->policy;
    auto_buffer struct buffer value = { 0 };
    buffer_puts(&value, field->value);
    /* Stop filling in secrets beyond this length, to bound the size of the request. */
    bool has_room = into->length < 4 * HTTP_MAX_HEAD;
    bool carries_secret = plan->is_private && plan->host_matches;
    for (size_t i = 0; carries_secret && has_room && i < policy->secret_count; i++)
        if (secret_is_for(&policy->secrets[i], &plan->route->endpoint))
            secret_fill_in(&policy->secrets[i], &value);
    buffer_printf(into, "%s: %s\r\n", field->name, buffer_text(&value));
}

void request_write_head(const struct request_plan *plan, struct buffer *into)
{
    const struct http_head *head = plan->head;
    const struct route *route = plan->route;
    auto_free char *real = endpoint_format(&route->endpoint);
    auto_free char *asked = endpoint_as_rule(plan->asked);
    auto_buffer struct buffer text = { 0 }, path = { 0 };
    if (plan->has_path_token && plan->host_matches)
        registry_paths_unmask(&plan->policy->registry_paths, &route->endpoint, plan->is_private,
                              plan->path, &path);
    else
        buffer_puts(&path, plan->path);
    buffer_printf(&text, "%s %s%s%s%s HTTP/1.%d\r\n", head->method,
                  route->is_forwarded ? "http://" : "", route->is_forwarded ? real : "",
                  *plan->path == '/' || (*plan->path == '*' && !route->is_forwarded) ? "" : "/",
                  buffer_text(&path), !head->is_http10);

    if (!http_field(head, "Host"))
        buffer_printf(&text, "Host: %s\r\n", asked);
    for (size_t i = 0; i < head->count; i++)
        if (is_forwarded_header(plan, &head->fields[i]))
            write_field(plan, &head->fields[i], &text);
    if (plan->has_secret)
        buffer_puts(&text, "Accept-Encoding: identity\r\n");
    if (request_is_last(head, route))
        buffer_puts(&text, "Connection: close\r\n");
    if (route->is_forwarded && *route->proxy_credentials)
        buffer_printf(&text, "Proxy-Authorization: %s\r\n", route->proxy_credentials);
    buffer_printf(into, "%s\r\n", text.data);
}
