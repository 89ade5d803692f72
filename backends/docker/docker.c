#include "backends/docker/docker.h"

#include "backends/common/guest_config.h"
#include "backends/docker/api.h"
#include "backends/docker/container.h"
#include "backends/docker/gc.h"

static const struct engine_kind docker = { .wants_podman = false };
static const struct engine_kind podman = { .wants_podman = true };
static const struct engine_kind gvisor = { .runtimes = { "runsc", "gvisor" } };
static const struct engine_kind kata = {
    .runtimes = { "kata", "kata-runtime", "kata-qemu", "kata-clh", "io.containerd.kata.v2" },
};

static int probe(const struct backend *backend, struct error *err)
{
    const struct engine_kind *kind = backend->variant;
    auto_docker_api struct docker_api api;
    return docker_api_find(&api, kind->wants_podman, (struct timeout){ 0 }, err);
}

static struct instance *launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx)
{
    return worker_launch(loop, spec, done, ctx, container_run);
}

#define ENGINE(kind, level)                                                                      \
    .name = #kind, .variant = &(kind),                                                           \
    .capabilities = { .isolation = (level),                                                      \
                      .mounts = true,                                                            \
                      .gpu = true,                                                               \
                      .files = FILES_IN_ENGINE },                                                \
    .default_image = DEFAULT_IMAGE, .probe = probe, .launch = launch, .destroy = worker_destroy, \
    .gc = collect_garbage

const struct backend backend_docker = { ENGINE(docker, "container") };
const struct backend backend_podman = { ENGINE(podman, "container") };
const struct backend backend_gvisor = { ENGINE(gvisor, "user_kernel") };
const struct backend backend_kata = {
    ENGINE(kata, "vm"),
    .caveat = "kata has never met real Kata: only the request, and the refusal of an impostor, are "
              "tested",
};
