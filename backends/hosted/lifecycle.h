/* A provider's machine from its creation to its removal. Its time-out is short, and is renewed from
 * here alone: so it ends by itself once this server has gone. */
#pragma once

#include "backends/backend.h"

/* A back end's members, where its variant is a provider. */
int hosted_probe(const struct backend *backend, struct error *err);
struct instance *hosted_launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx);
