/* The list of backends. Only the executable links this file, so a test can supply its own list. */
#include "backends/table.h"

const struct backend *const backends[] = {
    &backend_native, &backend_docker,     &backend_podman,      &backend_gvisor,
    &backend_kata,   &backend_kubernetes, &backend_firecracker, &backend_qemu,
    &backend_e2b,    &backend_modal,      &backend_vercel,      NULL
};
