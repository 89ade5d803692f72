/* Doctor's lines on the layers that depend on the host, and on programs that were passed over. */
#pragma once

#include "backends/native/discover/host_probe.h"

void doctor_check_host(const struct host *host, bool overlays_failed, json_t *checks);
