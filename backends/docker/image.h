/* A sandbox's image on the engine. */
#pragma once

#include "backends/common/worker.h"
#include "backends/docker/api.h"

/* Pulls the spec's image if the engine lacks it, and refuses one that the agent cannot run in. */
int docker_image_ensure(struct docker_api *api, struct worker *worker, struct error *err);
