/* The Engine API of Docker, which Podman speaks too. */
#pragma once

#include "base/json.h"
#include "net/http_client.h"

struct docker_api {
    struct service service;
    char name[300], base_url[320], socket_path[108], cert_dir[4096];
    char version[16]; /* such as "/v1.44" */
    bool is_podman;
};

/* Finds the engine as its own client would, and sends nothing. Close it even after a failure. */
int docker_api_find(struct docker_api *api, bool wants_podman, struct timeout timeout,
                    struct error *err);

/* The first request. */
int docker_api_ping(struct docker_api *api, struct error *err);

/* Any status but success is an error, and 404 is not_found. `doing` completes "could not". */
int docker_api_fetch(struct docker_api *api, struct fetch *fetch, const char *doing,
                     struct error *err);

/* The same in JSON. It takes the reference of `body`, which may be NULL. Returns the reply, which
 * may be JSON's null, or NULL. */
__attribute__((format(printf, 6, 7))) json_t *docker_api_call(struct docker_api *api,
                                                              const char *doing, json_t *body,
                                                              struct error *err, const char *method,
                                                              const char *path, ...);

void docker_api_close(struct docker_api *api);
#define auto_docker_api __attribute__((cleanup(docker_api_close)))
