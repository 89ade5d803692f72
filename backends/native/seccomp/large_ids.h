/* A sandbox has 65536 ids, so chown to a larger one fails, and root could not unpack an archive
 * from a machine that uses such ids. Under this filter the call succeeds and changes nothing. */
#pragma once

#include "os/embedded.h"

extern const struct embedded large_ids_filter;
