/* Picks out the changes that deserve a close look, because the host is likely to execute them
 * without being asked to. */
#pragma once

#include "helper/project/project.h"

/* Returns the warning, or NULL. */
const char *warning_for(struct log *log, const struct change *change);
