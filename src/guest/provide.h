/* The files that tell programs which registries to use and which authorities to trust. */
#pragma once

#include "base/json.h"

/* Returns -1 with errno. */
int provide_network_files(const json_t *settings);
