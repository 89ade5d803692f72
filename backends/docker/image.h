/* Makes a sandbox's image available on the engine. */
#pragma once

#include "backends/common/worker.h"
#include "backends/docker/api.h"

/* Pulls the spec's image if the engine lacks it. Fails if it is for another architecture. */
int docker_image_ensure(struct docker_api *api, struct worker *worker, struct error *err);
