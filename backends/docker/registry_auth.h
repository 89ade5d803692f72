/* Finds the registry credentials that `docker login` or `podman login` saved. */
#pragma once

#include "os/timeout.h"

/* The X-Registry-Auth header for pulling this image, or NULL. The caller frees it. */
char *registry_auth_header(const char *image, struct timeout timeout);
