#include "net/port_auth.h"

#include <openssl/crypto.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "net/http.h"

#define COOKIE_PREFIX PORT_AUTH_PARAMETER "_"

const char port_auth_refusal[] =
    "HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Type: text/plain\r\n"
    "Content-Length: 56\r\n\r\n"
    "Open the whole URL that expose_port gave, with its token";

/* Compares in constant time. */
static bool is_token(const char *given, const char *token)
{
    size_t length = strlen(token);
    return strlen(given) == length && CRYPTO_memcmp(given, token, length) == 0;
}

/* The syntax of a list of NAME=VALUE items, such as a query or a Cookie header. */
struct list_form {
    const char *opening, *separator;
    const char *ours; /* the prefix of the item that holds this port's token */
};

/* Copies the list without any port's token. Returns whether it contained `token`. */
static bool filter_list(char *list, struct list_form form, const char *token, struct buffer *into)
{
    bool found = false;
    const char delimiter[] = { form.separator[0], '\0' }, *lead = form.opening;
    for (char *item; (item = strsep(&list, delimiter));) {
        item += strspn(item, " \t");
        found |= starts_with(item, form.ours) && is_token(item + strlen(form.ours), token);
        if (starts_with(item, PORT_AUTH_PARAMETER))
            continue;
        buffer_printf(into, "%s%s", lead, item);
        lead = form.separator;
    }
    return found;
}

static bool filter_request_line(char *line, const char *token, struct buffer *into)
{
    char *version = strrchr(line, ' '), *query = strchr(line, '?');
    if (!version || !query || query > version) {
        buffer_printf(into, "%s\r\n", line);
        return false;
    }
    *version++ = *query++ = '\0';
    buffer_puts(into, line);
    bool found =
        filter_list(query, (struct list_form){ "?", "&", PORT_AUTH_PARAMETER "=" }, token, into);
    buffer_printf(into, " %s\r\n", version);
    return found;
}

static bool is_header(const char *line, const char *name)
{
    return strncasecmp(line, name, strlen(name)) == 0;
}

enum port_auth_verdict port_auth_check(const struct port_auth *auth, const struct buffer *received,
                                       struct buffer *request, struct buffer *reply_headers)
{
    const char *bytes = buffer_text(received), *end = strstr(bytes, "\r\n\r\n");
    if (!end)
        return received->length < PORT_AUTH_MAX_HEAD && strlen(bytes) == received->length
                   ? PORT_AUTH_NEEDS_MORE
                   : PORT_AUTH_REFUSED;

    auto_free char *head = xstrndup(bytes, (size_t)(end - bytes));
    auto_free char *cookie = xasprintf(COOKIE_PREFIX "%u=", auth->port);
    char *rest = head;
    bool upgrade = strcasestr(head, "\r\nUpgrade: websocket");
    bool by_query = filter_request_line(http_next_line(&rest), auth->token, request),
         by_cookie = false;

    while (rest) {
        char *line = http_next_line(&rest);
        size_t before = request->length;
        if (is_header(line, "Cookie:"))
            by_cookie |=
                filter_list(strchr(line, ':') + 1, (struct list_form){ "Cookie: ", "; ", cookie },
                            auth->token, request);
        else if (upgrade || !is_header(line, "Connection:"))
            buffer_puts(request, line);
        buffer_puts(request, request->length > before ? "\r\n" : "");
    }
    const char *closing = upgrade ? "" : "Connection: close\r\n";
    buffer_printf(request, "%s\r\n", closing);
    buffer_append(request, end + 4, received->length - (size_t)(end + 4 - bytes));

    buffer_puts(reply_headers, closing);
    if (by_query)
        buffer_printf(reply_headers, "Set-Cookie: %s%s; Path=/; HttpOnly; SameSite=Lax\r\n", cookie,
                      auth->token);
    return by_query || by_cookie ? PORT_AUTH_PASSED : PORT_AUTH_REFUSED;
}
