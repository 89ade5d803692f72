#include "backends/docker/api.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* A healthy engine answers a ping at once, unless systemd is still starting it. */
#define PING_TIMEOUT_MS 10000

static const char *getenv_nonempty(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static int use_socket(struct docker_api *api, const char *product, const char *path,
                      struct error *err)
{
    snprintf(api->name, sizeof api->name, "%s at %.200s", product, path);
    if ((size_t)snprintf(api->socket_path, sizeof api->socket_path, "%s", path) >=
        sizeof api->socket_path)
        return fail(err, ERR_UNAVAILABLE, "The path of %s is too long for a socket. Move it.",
                    api->name);
    stpcpy(api->base_url, "http://localhost");
    api->service.socket_path = api->socket_path;
    if (access(path, R_OK | W_OK) == 0)
        return 0;
    return fail(err, ERR_UNAVAILABLE, "Cannot use %s: %m. %s", api->name,
                errno == EACCES ? "Join the group that owns the socket, or use a rootless engine."
                : streq(product, "Podman")
                    ? "Run `systemctl --user start podman.socket`, or set CONTAINER_HOST."
                    : "Start it, or set DOCKER_HOST.");
}

static int use_address(struct docker_api *api, const char *product, const char *address,
                       struct error *err)
{
    if (starts_with(address, "unix://") || *address == '/')
        return use_socket(api, product, address + (*address == '/' ? 0 : strlen("unix://")), err);
    if (!starts_with(address, "tcp://"))
        return fail(
            err, ERR_UNAVAILABLE,
            "%s is reached by unix:// or tcp://, not at '%.200s'. For ssh, forward its socket "
            "with `ssh -L`.",
            product, address);
    bool is_secure = getenv_nonempty("DOCKER_TLS_VERIFY");
    snprintf(api->name, sizeof api->name, "%s at %.200s", product, address);
    address += strlen("tcp://");
    snprintf(api->base_url, sizeof api->base_url, "http%s://%.*s", is_secure ? "s" : "",
             (int)strcspn(address, "/"), address);
    auto_free char *fallback = xasprintf("%s/.docker", getenv_nonempty("HOME") ?: "");
    snprintf(api->cert_dir, sizeof api->cert_dir, "%s",
             getenv_nonempty("DOCKER_CERT_PATH") ?: fallback);
    api->service.cert_dir = is_secure ? api->cert_dir : NULL;
    return 0;
}

int docker_api_find(struct docker_api *api, bool wants_podman, struct timeout timeout,
                    struct error *err)
{
    *api = (struct docker_api){
        .service = { .name = api->name, .base_url = api->base_url, .timeout = timeout }
    };
    const char *product = wants_podman ? "Podman" : "Docker";
    const char *address = getenv_nonempty(wants_podman ? "CONTAINER_HOST" : "DOCKER_HOST");
    if (wants_podman && !address && strstr(getenv_nonempty("DOCKER_HOST") ?: "", "podman"))
        address = getenv_nonempty("DOCKER_HOST");
    if (address)
        return use_address(api, product, address, err);

    auto_free char *fallback = xasprintf("/run/user/%u", geteuid());
    auto_free char *rootless = xasprintf("%s/%s", getenv_nonempty("XDG_RUNTIME_DIR") ?: fallback,
                                         wants_podman ? "podman/podman.sock" : "docker.sock");
    const char *system = wants_podman ? "/run/podman/podman.sock" : "/var/run/docker.sock";
    bool is_rootless = access(rootless, F_OK) == 0 || (wants_podman && geteuid() != 0);
    return use_socket(api, product, is_rootless ? rootless : system, err);
}

int docker_api_ping(struct docker_api *api, struct error *err)
{
    static const char header[] = "\nApi-Version: ";
    uint64_t saved_ms = api->service.timeout.ms;
    auto_http_client_request struct http_client_request ping = { .method = "GET",
                                                                 .path = "/_ping" };
    api->service.timeout.ms = MIN(saved_ms, PING_TIMEOUT_MS);
    int result = docker_api_fetch(api, &ping, "answer a ping", err);
    api->service.timeout.ms = saved_ms;
    if (result < 0 && err->code == ERR_UNAVAILABLE)
        return -1;

    const char *version = strcasestr(buffer_text(&ping.head), header);
    if (!version)
        return fail(err, ERR_UNAVAILABLE,
                    "%s is not a container engine. Check DOCKER_HOST and CONTAINER_HOST.",
                    api->name);
    version += strlen(header);
    snprintf(api->version, sizeof api->version, "/v%.*s", (int)strspn(version, "0123456789."),
             version);
    api->is_podman = strcasestr(ping.head.data, "\nLibpod-Api-Version:");
    return 0;
}

int docker_api_fetch(struct docker_api *api, struct http_client_request *fetch, const char *doing,
                     struct error *err)
{
    const char *given = fetch->path;
    auto_free char *path = xasprintf("%s%s", api->version, given);
    fetch->path = path;
    int result = http_client_run(&api->service, fetch, err);
    fetch->path = given;
    if (result < 0 || fetch->status / 100 == 2)
        return result;
    json_auto_t *reply = json_parse_object(buffer_text(&fetch->reply), fetch->reply.length);
    return fail(err,
                fetch->status == 404   ? ERR_NOT_FOUND
                : fetch->status == 400 ? ERR_INVALID_ARGUMENT
                                       : ERR_UNAVAILABLE,
                "%s could not %s: %.600s", api->name, doing,
                json_get_string(reply, "message", buffer_text(&fetch->reply)));
}

json_t *docker_api_call(struct docker_api *api, const char *doing, json_t *body, struct error *err,
                        const char *method, const char *path, ...)
{
    auto_buffer struct buffer full_path = { 0 }, text = { 0 };
    va_list args;
    va_start(args, path);
    buffer_vprintf(&full_path, path, args);
    va_end(args);
    if (body)
        json_append_dump(&text, body);
    json_decref(body);

    auto_http_client_request struct http_client_request fetch = {
        .method = method,
        .path = full_path.data,
        .headers = { "Content-Type: application/json" },
        .body = streq(method, "POST") ? &text : NULL
    };
    if (docker_api_fetch(api, &fetch, doing, err) < 0)
        return NULL;
    return json_loadb(buffer_text(&fetch.reply), fetch.reply.length, 0, NULL) ?: json_null();
}

void docker_api_close(struct docker_api *api)
{
    http_service_close(&api->service);
}
