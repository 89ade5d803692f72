/* Input: an HTTP request. Checks that it passes only with the token, and that the app gets one
 * head, with the token removed, and the same body. */
#include "net/port_auth.h"
#include "tests/fuzz/fuzz.h"

#define TOKEN "s3cret"

static enum port_auth_verdict check_request(const struct buffer *received, struct buffer *request)
{
    auto_buffer struct buffer reply_headers = { 0 };
    return port_auth_check(&(struct port_auth){ TOKEN, 8000 }, received, request, &reply_headers);
}

void fuzz(struct buffer input)
{
    auto_buffer struct buffer request = { 0 }, ignored = { 0 };
    enum port_auth_verdict verdict = check_request(&input, &request);
    char *end = strstr(input.data, "\r\n\r\n");
    check(end ? verdict != PORT_AUTH_NEEDS_MORE : verdict != PORT_AUTH_PASSED);
    if (verdict != PORT_AUTH_PASSED)
        return;
    auto_free char *head = xstrndup(input.data, (size_t)(end - input.data));
    check(strstr(head, PORT_AUTH_PARAMETER "=" TOKEN) ||
          strstr(head, PORT_AUTH_PARAMETER "_8000=" TOKEN));
    check(check_request(&request, &ignored) == PORT_AUTH_REFUSED);

    struct buffer body = request;
    size_t length = (size_t)(strstr(request.data, "\r\n\r\n") + 4 - request.data);
    auto_free char *new_head = xstrndup(take_bytes(&body, length).data, length);
    take_bytes(&input, strlen(head) + 4);
    check(same_bytes(&body, &input));
    check(strstr(new_head, "\r\nConnection: close\r\n") ||
          strcasestr(new_head, "\r\nUpgrade: websocket"));
    for (const char *at = new_head; *at; at++) /* a bare CR or LF could allow smuggling */
        check((at[0] == '\r') == (at[1] == '\n'));
}
