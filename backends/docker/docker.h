/* Containers through the Engine API: on the engine's usual runtime, on gVisor, or on Kata. */
#pragma once

#include "backends/backend.h"

extern const struct backend backend_docker, backend_podman, backend_gvisor, backend_kata;
