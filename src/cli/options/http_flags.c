#include "cli/options/http_flags.h"

/* A bare PORT, or localhost, means 127.0.0.1. Port 0 means any free port. */
static int read_address(struct http_options *http, struct error *err)
{
    const char *colon = strrchr(http->address, ':'), *digits = colon ? colon + 1 : http->address;
    auto_free char *host =
        colon ? xstrndup(http->address, (size_t)(colon - http->address)) : xstrdup("localhost");
    unsigned long port = strtoul(digits, NULL, 10);
    bool is_ambiguous = strchr(host, ':') && *host != '[';
    if (!*digits || digits[strspn(digits, "0123456789")] || port > UINT16_MAX || is_ambiguous ||
        !endpoint_parse(strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host, &http->endpoint) ||
        !host_is_address(http->endpoint.host))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--http takes an address and a port, such as 127.0.0.1:8080, 0.0.0.0:8443 or "
                    "[::1]:8080, not '%s'.",
                    http->address);
    http->endpoint.port = (uint16_t)port;
    return 0;
}

static int check_names(const struct http_options *http, struct error *err)
{
    struct endpoint endpoint;
    for (size_t i = 0; i < json_array_size(http->hosts); i++) {
        const char *name = json_string_value(json_array_get(http->hosts, i));
        if (!endpoint_parse(name, &endpoint) || endpoint.port)
            return fail(err, ERR_INVALID_ARGUMENT,
                        "--http-host takes one name, with no scheme or port, not '%s'.", name);
    }
    return 0;
}

static int check_safety(const struct http_options *http, struct error *err)
{
    bool is_local = host_is_loopback(http->endpoint.host);
    if (!http->certificate != !http->key)
        return fail(err, ERR_INVALID_ARGUMENT, "TLS needs both --tls-cert and --tls-key.");
    if (http->no_auth && http->token_file)
        return fail(err, ERR_INVALID_ARGUMENT, "Give --no-auth or --token-file, not both.");
    if (http->no_auth && !is_local)
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "--no-auth is for loopback only, as anyone who reaches %s could run code. Use tokens.",
            http->address);
    if (!is_local && !http->key && !http->allow_plain)
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "On %s, tokens would cross a network unencrypted. Add --tls-cert and --tls-key, or "
            "--allow-plain-http if a proxy or the network encrypts.",
            http->address);
    return 0;
}

static int check_reachable(const struct http_options *http, struct error *err)
{
    const char *host = http->endpoint.host;
    if (http->endpoint.port == 0 ||
        (json_array_size(http->hosts) == 0 && !host[strspn(host, "0.:")]))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "A client cannot call %s. Give a port, and with --http-host the server's name "
                    "or address.",
                    http->address);
    return 0;
}

int http_flags_check(struct settings *settings, unsigned command, struct error *err)
{
    struct http_options *http = &settings->http;
    if (!http->address)
        return http->token_file || http->no_auth || http->certificate || http->key
                   ? fail(err, ERR_INVALID_ARGUMENT,
                          "Tokens and TLS are for HTTP. Add --http ADDRESS:PORT.")
                   : 0;
    if (read_address(http, err) < 0 || check_names(http, err) < 0 || check_safety(http, err) < 0)
        return -1;
    settings->manager.expose_bind = settings->manager.expose_bind ?: http->endpoint.host;
    return command == FOR_CONFIG ? check_reachable(http, err) : 0;
}
