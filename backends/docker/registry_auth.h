/* The user's login to a registry, as `docker login` or `podman login` has saved it. */
#pragma once

#include "os/timeout.h"

/* The X-Registry-Auth line for pulling this image, or NULL. The caller frees it. */
char *registry_auth_header(const char *image, struct timeout timeout);
