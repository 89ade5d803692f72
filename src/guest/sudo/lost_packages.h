/* After each run of apt, drivers/sudo/wrapper.sh lists the packages that code has asked for. The
 * list is kept with the logs, so it outlasts the system that the packages were installed in. */
#pragma once

#include "base/json.h"

/* Returns an array with the names on that list that are not installed now. */
json_t *lost_packages(void);
