/* Input: a line with a request's path, and then a line for each Location. Checks that the request
 * which follows is well formed and stays on TLS, and that the path did not name its host. */
#include "egress/proxy/redirect.h"
#include "tests/fuzz/fuzz.h"

static void check_request(const struct redirect *redirect)
{
    auto_buffer struct buffer text = { 0 };
    __attribute__((cleanup(http_head_clear))) struct http_head head = { 0 };
    struct endpoint named;
    struct error err;
    redirect_write_request(redirect, "GET", &(struct route){ 0 }, &text);
    if (text.length > HTTP_MAX_HEAD)
        return;
    check(http_read_request(&text, &head, &err) == 1 && text.length == 0);
    check(*head.target == '/' && http_field_count(&head, "Host") == 1);
    check(endpoint_parse(http_field(&head, "Host"), &named));
    check(streq(named.host, redirect->endpoint.host));
}

void fuzz(struct buffer input)
{
    auto_free char *path = take_line(&input);
    __attribute__((cleanup(redirect_clear))) struct redirect redirect = { 0 };
    while (input.length > 0) {
        auto_free char *location = take_line(&input);
        if (!redirect_advance(&redirect, location, path, true))
            return;
        check(redirect.is_secure && redirect.hops <= 5);
        check(strchr(path, '%') || !strstr(path, redirect.endpoint.host));
        check_request(&redirect);
    }
}
