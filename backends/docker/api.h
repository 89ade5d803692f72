/* A blocking client for Docker's Engine API, which Podman also implements. */
#pragma once

#include "base/json.h"
#include "net/http_client.h"

struct docker_api {
    struct http_service service;
    char name[300], base_url[320], socket_path[108], cert_dir[4096];
    char version[16]; /* such as "/v1.44" */
    bool is_podman;
};

/* Locates the engine the way its own CLI would, without contacting it. Call docker_api_close even
 * if this fails. */
int docker_api_find(struct docker_api *api, bool wants_podman, struct timeout timeout,
                    struct error *err);

/* Negotiates the API version and detects Podman. Must be the first request. */
int docker_api_ping(struct docker_api *api, struct error *err);

/* Fails on any status but 2xx; 404 gives ERR_NOT_FOUND. `doing` completes "could not ...". */
int docker_api_fetch(struct docker_api *api, struct http_client_request *fetch, const char *doing,
                     struct error *err);

/* docker_api_fetch for JSON. Takes the reference to `body`, which may be NULL. Returns the reply
 * (JSON null if there is none), or NULL on failure. */
__attribute__((format(printf, 6, 7))) json_t *docker_api_call(struct docker_api *api,
                                                              const char *doing, json_t *body,
                                                              struct error *err, const char *method,
                                                              const char *path, ...);

void docker_api_close(struct docker_api *api);
#define auto_docker_api __attribute__((cleanup(docker_api_close)))
