/* One sandbox's pod, from its policy to its removal. */
#pragma once

#include "backends/common/worker.h"

void pod_run(struct worker *worker);
