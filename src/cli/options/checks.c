#include "cli/options/checks.h"

#include "cli/options/flags.h"
#include "policy/projects.h"

/* HTTP */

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

int settings_check_http(struct settings *settings, unsigned command, struct error *err)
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

/* Conflicts */

/* Over HTTP, --expose-host is optional, because each request's Host header names the server. */
static int check_exposure(const struct manager_options *options, bool is_on_http, struct error *err)
{
    struct endpoint endpoint;
    struct in6_addr address;
    const char *bind = options->expose_bind;
    if (bind && uv_inet_pton(AF_INET, bind, &address) < 0 &&
        uv_inet_pton(AF_INET6, bind, &address) < 0)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--expose-bind takes an address, such as 0.0.0.0, not '%s'.", bind);
    if (options->expose_host ? !endpoint_parse(options->expose_host, &endpoint) || endpoint.port
                             : bind && !is_on_http)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "For URLs that others can open, give --expose-host the name by which they "
                    "reach this machine, with no scheme or port.");
    return 0;
}

static int check_backends(const struct manager_options *options, struct error *err)
{
    bool some_isolate = false, some_are_hosted = false;
    for (size_t i = 0; i < options->backends.count; i++) {
        const struct backend *backend = options->backends.list[i].backend;
        some_isolate |=
            isolation_meets(backend_isolation(backend, &options->host), options->min_isolation);
        some_are_hosted |= backend->capabilities.hosted;
    }
    if (!some_isolate)
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "No --backend has --min-isolation %s. Add one that does, such as gvisor or kata.",
            options->min_isolation);
    if (options->host.public_urls && !some_are_hosted)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--public-urls is for a hosted --backend. For sandboxes on this machine, see "
                    "--expose-host.");
    return 0;
}

static int check_images(const struct manager_options *options, struct error *err)
{
    const struct image_rules *rules = &options->host.image_rules;
    if (options->image && !image_reference_is_valid(options->image))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--image takes a name such as python:3.13, not '%s'.", options->image);
    for (size_t i = 0; i < json_array_size(rules->allowed); i++) {
        const char *pattern = json_string_value(json_array_get(rules->allowed, i));
        auto_free char *sample = xstrdup(pattern);
        for (char *star; (star = strchr(sample, '*'));)
            *star = 'x';
        if (!image_reference_is_valid(sample))
            return fail(err, ERR_INVALID_ARGUMENT,
                        "--allow-image takes one name, in which * stands for anything, not '%s'.",
                        pattern);
    }
    if (rules->key && access(rules->key, R_OK) < 0)
        return fail(err, ERR_INVALID_ARGUMENT, "Cannot read the --image-key %s: %m.", rules->key);
    return options->image ? image_policy_check_name(rules, options->image, true, err) : 0;
}

int settings_check_conflicts(const struct settings *settings, struct error *err)
{
    const struct manager_options *options = &settings->manager;
    if (options->serves_e2b && !settings->http.address)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--e2b-api needs a port. Add --http 127.0.0.1:8080.");
    if (check_exposure(options, settings->http.address, err) < 0 ||
        check_backends(options, err) < 0)
        return -1;
    return check_images(options, err);
}

/* The server's own files */

static bool overlap(const char *path, const char *real, const char *directory)
{
    return path_is_within(real, directory) || path_is_within(path, directory) ||
           path_is_within(directory, real);
}

/* Sandboxed code must not be able to modify a file that the server trusts, or to read a secret
 * one. */
static int check_out_of_reach(const struct settings *settings, const char *flag, const char *path,
                              bool is_secret, struct error *err)
{
    const struct policy *policy = &settings->policy;
    if (!path || (!is_secret && policy->share_count + policy->project_count == 0))
        return 0;
    auto_free char *real = path_resolve(path);
    auto_free char *state = path_resolve(settings->manager.state_dir);
    const char *exposed_by = NULL;
    if (!real || (state && path_is_within(real, state)))
        return 0;
    for (size_t i = 0; i < policy->share_count; i++)
        if ((is_secret || policy->shares[i].writable) &&
            overlap(path, real, policy->shares[i].path))
            exposed_by = policy->shares[i].path;
    for (size_t i = 0; i < policy->project_count; i++)
        if ((is_secret || policy->projects[i].writable) &&
            !projects_is_too_wide(policy->projects[i].path) &&
            overlap(path, real, policy->projects[i].path))
            exposed_by = policy->projects[i].path;
    for (size_t i = 0; is_secret && i < json_array_size(policy->mounts); i++) {
        const char *directory =
            json_get_string(json_array_get(policy->mounts, i), "host_path", "/");
        exposed_by = overlap(path, real, directory) ? directory : exposed_by;
    }
    if (is_secret && path_is_within(real, "/usr"))
        exposed_by = "/usr";
    return exposed_by ? fail(err, ERR_INVALID_ARGUMENT,
                             "A sandbox could %s %s %s, since it is given %s. Keep them apart.",
                             is_secret ? "read" : "change", flag, path, exposed_by)
                      : 0;
}

int settings_check_files(const struct settings *settings, struct error *err)
{
    const struct backend_options *host = &settings->manager.host;
    return check_out_of_reach(settings, "--image-dir", host->image_dir, false, err) ?:
           check_out_of_reach(settings, "--image-key", host->image_rules.key, false, err) ?:
           check_out_of_reach(settings, "--token-file", settings->http.token_file, true, err) ?:
           check_out_of_reach(settings, "--tls-key", settings->http.key, true, err);
}
