/* Every backend, each defined in its own directory and listed in table.c. */
#pragma once

#include "backends/backend.h"

extern const struct backend backend_native;
extern const struct backend backend_docker, backend_podman, backend_gvisor, backend_kata;
extern const struct backend backend_kubernetes;
extern const struct backend backend_firecracker, backend_qemu;
extern const struct backend backend_e2b, backend_modal, backend_vercel;
