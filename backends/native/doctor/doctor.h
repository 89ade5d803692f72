/* The checks of `sandpit doctor` for optional host features, and for interpreters that were
 * skipped. */
#pragma once

#include "backends/native/discover/host_probe.h"

void doctor_check_host(const struct host *host, bool overlays_failed, json_t *checks);
