#include "backends/docker/docker.h"
#include "backends/hosted/hosted.h"
#include "backends/kubernetes/kubernetes.h"
#include "backends/native/native.h"
#include "backends/vm/vm.h"

const struct backend *const backends[] = {
    &backend_native, &backend_docker,     &backend_podman,      &backend_gvisor,
    &backend_kata,   &backend_kubernetes, &backend_firecracker, &backend_qemu,
    &backend_e2b,    &backend_modal,      &backend_vercel,      NULL
};
